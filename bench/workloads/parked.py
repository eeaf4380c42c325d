"""Runs that wait in a model call."""

import resource
from functools import partial
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import NoReturn

import anyio
import psutil

from bench.contenders import Contender
from bench.probe import finish, resident_bytes
from bench.report import DURABLE_PEERS, Report, against, pick
from bench.runner import Bench, Figures
from bench.script import Reader, Script, WorkNotDone, expect

# Runs are started in batches, so that memory holds waiting runs and not a burst of starting ones.
BATCH = 100
PEER_TIME_LIMIT_S = 5


class Parking(Script):
    """Answers until `parking` is set, and never after."""

    parking = False
    parked = 0
    awaited = 0
    arrived: anyio.Event
    never: anyio.Event

    async def deltas(self, turn: int) -> list[str]:
        if not self.parking:
            return await super().deltas(turn)
        self.parked += 1
        if self.parked == self.awaited:
            self.arrived.set()
        try:
            await self.never.wait()
        finally:
            self.parked -= 1
        raise AssertionError("unreachable")


async def probe(
    driver: ModuleType, data: Path, runs: int, limit_s: float | None, read: bool
) -> NoReturn:
    script = Parking(tool_turns=1, deltas_per_turn=2)
    process = psutil.Process()
    most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)

    async def caller(name: str) -> None:
        await run(name, Reader() if read else None)
        if read:
            raise WorkNotDone(f"{name} ended while its model call was waiting")

    async with driver.open_runtime(data, script) as run, anyio.create_task_group() as tasks:
        await script.play(run, "warm-up")
        script.parking, script.never = True, anyio.Event()
        before = resident_bytes()
        began = perf_counter()
        while script.awaited < runs:
            batch = range(script.awaited, min(script.awaited + BATCH, runs))
            script.awaited, script.arrived = batch.stop, anyio.Event()
            for number in batch:
                tasks.start_soon(caller, f"run-{number}")
            await script.arrived.wait()
            if limit_s and (
                perf_counter() - began > limit_s or process.num_fds() > most_files * 0.8
            ):
                break
        await anyio.sleep(0.1)
        expect("runs in a model call", script.parked, script.awaited)
        finish(
            {
                "runs": script.parked,
                "kb_per_run": (resident_bytes() - before) / script.parked / 1e3,
                "threads": process.num_threads(),
            }
        )


def compare(bench: Bench) -> Report:
    few, usual, many, most = (10, 100, 200, 1_000) if bench.quick else (10, 1_000, 10_000, 100_000)
    report = Report("Parked: runs waiting in a model call", bench.agent_runtimes)

    def measure(contender: Contender, runs: int) -> Figures:
        limit_s = PEER_TIME_LIMIT_S if runs == many and not contender.ours else None
        return bench.probe(__name__, contender, runs=runs, limit_s=limit_s, read=not contender.ours)

    ours = [each for each in bench.agent_runtimes if each.ours]
    figures = {
        runs: bench.medians(
            ours if runs == most else bench.agent_runtimes, partial(measure, runs=runs), rounds=1
        )
        for runs in (few, usual, many, most)
    }
    memory = {runs: pick(figures[runs], "kb_per_run") for runs in figures}
    threads = {runs: pick(figures[runs], "threads") for runs in figures}
    over_durable = against(memory[usual], DURABLE_PEERS, min)
    with_reader = partial(bench.probe, __name__, runs=usual, limit_s=None, read=True)
    read = memory[usual] | pick(bench.medians(ours, with_reader, rounds=1), "kb_per_run")
    report.columns = {
        **{f"KB/run at {runs:,}": memory[runs] for runs in memory},
        f"KB/run at {usual:,} over the best durable peer": over_durable,
        f"KB/run at {usual:,}, each with a reader": read,
        "the same over the best durable peer": against(read, DURABLE_PEERS, min),
        **{f"threads at {runs:,}": threads[runs] for runs in threads},
        f"runs parked of {many:,}": pick(figures[many], "runs"),
    }
    report.notes += [
        "Memory is the growth of the resident set, from one sample.",
        "A peer's run lives in the task that reads its events. Callboard's has a task of its own, "
        "so a reader is a second one, and is counted only where a row says so.",
        f"On the way to {many:,}, a peer is stopped and measured after {PEER_TIME_LIMIT_S} s, "
        "or when it is running out of file descriptors.",
    ]
    added_threads = {
        each: count - threads[few][each]
        for each, count in threads[many].items()
        if each in threads[few]
    }
    report.at_most(f"threads at {many:,} runs less those at {few}", added_threads, 0)
    report.at_most(f"KB/run at {usual:,} over the best durable peer", over_durable, 1 / 3)
    report.at_least("runs at once", pick(figures[most], "runs"), most)
    return report
