"""Runs that are in a model call when their process is killed, and how soon all are in one again."""

import signal
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import NoReturn

import anyio
import sniffio

from bench.probe import finish, settle
from bench.report import Report, pick
from bench.runner import Bench
from bench.script import Reader, Script, expect

TOOL_TURNS = 4
LIMIT_S = 2


class Interrupted(Script):
    """Does its tool turns, unless it is `recovering`, and then waits for ever in the next call."""

    def __init__(self, runs: int, recovering: bool) -> None:
        super().__init__(TOOL_TURNS, deltas_per_turn=20)
        self.recovering = recovering
        self.missing = runs
        self.all_waiting = anyio.Event()

    async def deltas(self, turn: int) -> list[str]:
        if self.recovering or not self.calls_tool(turn):
            self.missing -= 1
            if not self.missing:
                self.all_waiting.set()
            await anyio.sleep_forever()
        return await super().deltas(turn)


async def victim(driver: ModuleType, data: Path, runs: int) -> None:
    script = Interrupted(runs, recovering=False)
    async with driver.open_runtime(data, script) as run, anyio.create_task_group() as tasks:
        for number in range(runs):
            tasks.start_soon(run, f"run-{number}", Reader())
        await script.all_waiting.wait()
        signal.raise_signal(signal.SIGKILL)


async def probe(driver: ModuleType, data: Path, runs: int) -> NoReturn:
    arguments = [driver.__name__, data, str(runs), sniffio.current_async_library()]
    done = await anyio.run_process(
        [sys.executable, "-m", __name__, *arguments], stderr=None, check=False
    )
    expect("the first process's status", done.returncode, -signal.SIGKILL)
    script = Interrupted(runs, recovering=True)
    settle()
    began = perf_counter()
    async with driver.open_runtime(data, script):
        opened = perf_counter()
        await script.all_waiting.wait()
        finish({"open_s": opened - began, "running_s": perf_counter() - began})


def compare(bench: Bench) -> Report:
    usual, many = (50, 200) if bench.quick else (1_000, 10_000)
    ours = [each for each in bench.agent_runtimes if each.ours]
    report = Report("Recovery: runs in a model call when their process is killed", ours)
    for runs in (usual, many):
        figures = bench.medians(ours, partial(bench.probe, __name__, runs=runs))
        report.columns[f"s until the open returns, at {runs:,}"] = pick(figures, "open_s")
        report.columns[f"s until all {runs:,} run again"] = pick(figures, "running_s")
    target = f"s until all {usual:,} run again"
    report.at_most(target, report.columns[target], LIMIT_S)
    report.notes += [
        f"Each run has {TOOL_TURNS} tool turns behind it. The time is from the call of `open` in a "
        "new process until every successor has called its model. The store's file is cached.",
        "The peers are not measured: none is set up here to resume its runs by itself.",
    ]
    return report


if __name__ == "__main__":
    _, module, folder, count, backend = sys.argv
    anyio.run(victim, import_module(module), Path(folder), int(count), backend=backend)
