"""Short runs, many at a time, each in a new conversation."""

from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter
from types import ModuleType

import anyio

from bench.probe import settle
from bench.report import AUTOGEN, DURABLE_PEERS, Report, against, pick
from bench.runner import Bench, Figures, summarise
from bench.script import Script

AT_A_TIME = 50
SCRIPT = Script(tool_turns=4, deltas_per_turn=20)


async def probe(driver: ModuleType, data: Path, seconds: float, prefix: str = "run") -> Figures:
    names = count()

    async def runs_per_s(callers: int, seconds: float) -> float:
        finished = 0

        async def caller() -> None:
            nonlocal finished
            while perf_counter() < began + seconds:
                await SCRIPT.play(run, f"{prefix}-{next(names)}")
                finished += 1

        began = perf_counter()
        async with anyio.create_task_group() as tasks:
            for _ in range(callers):
                tasks.start_soon(caller)
        return finished / (perf_counter() - began)

    async with driver.open_runtime(data, SCRIPT) as run:
        await runs_per_s(callers=5, seconds=seconds / 8)
        settle()
        return {"runs_per_s": await runs_per_s(AT_A_TIME, seconds)}


def compare(bench: Bench) -> Report:
    seconds = 0.2 if bench.quick else 2
    taken = bench.in_rounds(
        bench.agent_runtimes, lambda each: bench.probe(__name__, each, seconds=seconds)
    )
    rate, slowest, fastest = (pick(summarise(taken, by), "runs_per_s") for by in (median, min, max))
    over_autogen = against(rate, AUTOGEN)
    report = Report(
        f"Standard run: 5 turns of 20 deltas, 4 tool calls, {AT_A_TIME} at a time",
        bench.agent_runtimes,
        {
            "runs/s": rate,
            "in the slowest round": slowest,
            "in the fastest round": fastest,
            "over autogen": over_autogen,
            "over the best durable peer": against(rate, DURABLE_PEERS),
        },
    )
    report.at_least("runs/s over autogen", over_autogen, 2)
    return report
