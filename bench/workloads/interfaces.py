"""Other shapes of run, through each interface that users call. They have no peer and no target."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from time import perf_counter
from types import ModuleType
from typing import NamedTuple

import anyio

from bench.contenders import Contender
from bench.report import Report, pick
from bench.runner import Bench, Figures
from bench.script import expect


class Case(NamedTuple):
    workspace: str
    share_of_runs: float = 1
    at_once: int = 50
    app: str = "bench.shapes:ON_THIS_DISK"


CASES = {
    "standard": Case("standard"),
    "standard, one at a time": Case("standard", 0.2, 1),
    "standard, 1,000 at a time": Case("standard", 2, 1_000),
    "read-only tool": Case("read-only"),
    "plain def tool": Case("plain"),
    "64 KB tool results": Case("large", 0.25),
    "30 tools": Case("many-tools"),
    "ten subagents each": Case("subagents", 0.25),
    "5 ms more for each commit": Case("standard", app="bench.shapes:ON_SLOW_DISK"),
}


async def _measured(runtime, case: Case, runs: int) -> float:
    from callboard.load import measure

    workspace = runtime.workspace(case.workspace)
    await measure(workspace, 1, 1)
    return (await measure(workspace, runs, case.at_once)).runs_per_s


async def _async(data: Path, case: Case, runs: int) -> float:
    from callboard import Runtime

    async with Runtime.open(data, **resolve_name(case.app)) as runtime:
        return await _measured(runtime, case, runs)


async def _http(data: Path, case: Case, runs: int) -> float:
    from bench.drivers.callboard_http import served

    async with served(data, case.app) as (runtime, _):
        return await _measured(runtime, case, runs // 2)


def _blocking(data: Path, case: Case, runs: int) -> float:
    from callboard import blocking

    def one(n: int) -> None:
        *_, done = workspace.conversation(f"c{n}").send("Go").events()
        expect("delivered", done.log.delivered, True)

    with (
        blocking.Runtime.open(data, **resolve_name(case.app)) as runtime,
        ThreadPoolExecutor(case.at_once) as pool,
    ):
        workspace = runtime.workspace(case.workspace)
        one(-1)
        began = perf_counter()
        list(pool.map(one, range(runs)))
        return runs / (perf_counter() - began)


def _cli(data: Path, case: Case, _: int) -> float | None:
    if case in (CASES["standard"], CASES["standard, 1,000 at a time"]):
        return None
    command = [sys.executable, "-m", "callboard", "run", "Go", "--app", case.app, "--data", data]
    for _ in range(2):  # The first also makes the store.
        began = perf_counter()
        subprocess.run(
            [*command, "--workspace", case.workspace], capture_output=True, check=True, input=b""
        )
    return 1 / (perf_counter() - began)


INTERFACES = {
    "async": _async,
    "blocking": partial(anyio.to_thread.run_sync, _blocking),
    "HTTP": _http,
    "CLI": partial(anyio.to_thread.run_sync, _cli),
}


async def probe(driver: ModuleType, data: Path, interface: str, runs: int) -> Figures:
    figures = {}
    for n, (name, case) in enumerate(CASES.items()):
        rate = await INTERFACES[interface](data / str(n), case, int(runs * case.share_of_runs))
        if rate is not None:
            figures[name] = rate
    return figures


def compare(bench: Bench) -> Report:
    ours = [each for each in bench.agent_runtimes if each.ours]
    columns = [replace(each, name=f"async, {each.backend}") for each in ours]
    columns += [replace(each, name=name) for each in ours[-1:] for name in list(INTERFACES)[1:]]

    def measure(column: Contender) -> Figures:
        interface = column.name.partition(",")[0]
        return bench.probe(__name__, column, interface=interface, runs=50 if bench.quick else 1_000)

    figures = bench.medians(columns, measure)
    report = Report("Interfaces: runs a second, 50 at a time unless it says otherwise", columns)
    report.columns = {name: pick(figures, name) for name in CASES}
    report.notes.append(
        "`blocking` has a thread for each caller. `HTTP` has the server in a second process. "
        "`CLI` starts `callboard run` for one run at a time, so it mostly times that start."
    )
    return report
