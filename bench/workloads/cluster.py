"""The standard run on workers behind three NATS servers, and taking over a large shard."""

import os
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter
from types import ModuleType

import anyio
import psutil

from bench.report import Report, pick
from bench.runner import Bench, Figures
from bench.script import expect
from bench.workloads.standard import AT_A_TIME, SCRIPT

SHARDS = 4
WORKSPACES = [f"team{number}" for number in range(16)]


def __getattr__(name: str) -> object:
    """`APP` is what the workers load. It is made on demand, since peers import this module too."""
    if name != "APP":
        raise AttributeError(name)
    from msgspec.structs import replace

    from bench.drivers.callboard import counter

    agents = [replace(counter(SCRIPT), workspace=each) for each in WORKSPACES]
    return {"agents": agents, "recall": False}


async def _play(driver: ModuleType, runtime: object, runs: int, prefix: str) -> None:
    numbers = count()

    async def caller() -> None:
        while (number := next(numbers)) < runs:
            workspace = runtime.workspace(WORKSPACES[number % len(WORKSPACES)])
            await SCRIPT.play(partial(driver.run, workspace), f"{prefix}-{number}")

    async with anyio.create_task_group() as tasks:
        for _ in range(AT_A_TIME):
            tasks.start_soon(caller)


def _cpu_s(pids: list[int]) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


async def _cpu_of(driver: ModuleType, runtime: object, runs: int, **pids: list[int]) -> Figures:
    await _play(driver, runtime, runs // 8, "warm")
    before = {name: _cpu_s(each) for name, each in pids.items()}
    await _play(driver, runtime, runs, "run")
    return {name: _cpu_s(each) - before[name] for name, each in pids.items()}


async def _on_workers(driver: ModuleType, data: Path, runs: int, workers: int) -> Figures:
    from callboard import connect
    from tests.cluster import servers

    with ExitStack() as stack:
        nats = stack.enter_context(servers.Nats(data, 3))
        options = ["--app", f"{__name__}:APP", "--shards", SHARDS]
        started = [
            stack.enter_context(servers.worker(nats.url, data / f"worker-{number}", *options))
            for number in range(workers)
        ]
        await servers.evenly_spread(nats.url, workers, SHARDS)
        async with connect(nats.url, wait=60) as runtime:
            return await _cpu_of(
                driver,
                runtime,
                runs,
                workers=[each.popen.pid for each in started],
                servers=[each.popen.pid for each in nats.servers],
                client=[os.getpid()],
            )


def _grow(data: Path, size_bytes: int) -> int:
    """Repeat the rows of real runs under other workspaces' keys. Return the bytes of one copy."""
    from callboard.store import keys
    from callboard.store.directory import store_path
    from callboard.store.disk import LmdbDisk
    from callboard.store.store import Store

    with closing(LmdbDisk(store_path(data), sync=False)) as disk:
        rows = list(Store(disk).scan(b"", start=keys.end_of(keys.RUNTIME)))
        each = sum(len(key) + len(value) for key, value in rows)
        for copy in range(1, size_bytes // each + 1):
            disk.commit({copy.to_bytes(4) + key[4:]: value for key, value in rows}, ())
    return each


async def _take_over(data: Path, store: Path) -> Figures:
    from callboard import connect
    from callboard.cluster.moving import import_store
    from tests.cluster import servers

    with servers.Nats(data, 3) as nats:
        began = perf_counter()
        await import_store(store, nats.url, shards=1)
        imported = perf_counter()
        with servers.worker(nats.url, data / "worker", "--app", f"{__name__}:APP") as worker:
            async with connect(nats.url, wait=60, patience_s=600) as runtime:
                found = await runtime.workspace(WORKSPACES[0]).conversations()
            expect("conversations after the takeover", bool(found), True)
            return {
                "import of the shard, s": imported - began,
                "takeover by a new worker, s": perf_counter() - imported,
                "takeover, the worker's CPU s": _cpu_s([worker.popen.pid]),
            }


async def probe(driver: ModuleType, data: Path, runs: int, shard_bytes: int) -> Figures:
    from callboard import Runtime

    async with Runtime.open(data / "embedded", **__getattr__("APP")) as runtime:
        cpu_s = await _cpu_of(driver, runtime, runs, all=[os.getpid()])
    figures = {"embedded: runs per CPU-second": runs / cpu_s["all"]}
    for workers in (1, 2):
        cpu_s = await _on_workers(driver, data / f"workers-{workers}", runs, workers)
        for name, spent in (cpu_s | {"all": sum(cpu_s.values())}).items():
            figures[f"{workers} workers: runs per CPU-second of {name}"] = runs / spent
    each = _grow(data / "embedded", shard_bytes)
    figures["bytes stored for each run"] = each / (runs + runs // 8)
    figures |= await _take_over(data / "takeover", data / "embedded")
    return figures | {"load average": os.getloadavg()[0]}


def compare(bench: Bench) -> Report:
    from tests.cluster.servers import PROGRAM

    title = "Standard run in a cluster, and the takeover of a shard"
    ours = [each for each in bench.agent_runtimes if each.ours and each.backend == "asyncio"]
    if PROGRAM is None:
        return Report(title, ours, notes=["Not measured: nats-server is not installed."])
    runs, shard_bytes = (64, 10**6) if bench.quick else (1_200, 10**9)
    figures = bench.medians(
        ours, lambda each: bench.probe(__name__, each, runs=runs, shard_bytes=shard_bytes), rounds=1
    )
    names = [name for each in figures.values() for name in each]
    return Report(
        title,
        ours,
        {name: pick(figures, name) for name in names},
        notes=[f"The shard that is taken over has {shard_bytes / 1e6:,.0f} MB of rows."],
    )
