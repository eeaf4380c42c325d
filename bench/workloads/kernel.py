"""Bare actors that count their messages.

A kernel driver has `open_kernel()`, an async context manager that gives an object with a method
for each operation. That does its work so many times, and returns how many the actors counted.
"""

from functools import partial
from pathlib import Path
from time import perf_counter
from types import ModuleType

from bench.contenders import Contender
from bench.probe import resident_bytes
from bench.report import PYKKA, Report, against, pick
from bench.runner import Bench, Figures
from bench.script import expect

# The size of one batch. Batches are repeated until the time is up.
OPERATIONS = {
    "tells": 100_000,
    "asks": 5_000,
    "asks_to_async_handler": 5_000,
    "spawns": 1_000,
    "restarts": 1_000,
}
NOT_IN_PYKKA = ("asks_to_async_handler", "restarts")


async def probe(driver: ModuleType, data: Path, operation: str, seconds: float) -> Figures:
    batch = OPERATIONS[operation]
    done = 0
    async with driver.open_kernel() as kernel:
        perform = getattr(kernel, operation)
        await perform(batch // 10)
        before = resident_bytes()
        began = perf_counter()
        while (elapsed_s := perf_counter() - began) < seconds:
            expect(operation, await perform(batch), batch)
            done += batch
        return {"per_s": done / elapsed_s, "kb_each": (resident_bytes() - before) / done / 1e3}


def compare(bench: Bench) -> Report:
    kernels = [each for each in bench.contenders if each.kernel]
    seconds = 0.02 if bench.quick else 0.3

    def measure(contender: Contender, operation: str) -> Figures:
        return bench.probe(
            __name__, contender, contender.kernel, operation=operation, seconds=seconds
        )

    figures = {
        name: bench.medians(
            [each for each in kernels if each.ours or name not in NOT_IN_PYKKA],
            partial(measure, operation=name),
        )
        for name in OPERATIONS
    }
    rates = {name: pick(figures[name], "per_s") for name in figures}
    memory = pick(figures["spawns"], "kb_each")
    report = Report(
        "Kernel: one sender and one receiver",
        kernels,
        {f"{name.replace('_', ' ')}/s": rates[name] for name in rates} | {"KB/idle actor": memory},
    )
    report.at_least("tells/s over pykka", against(rates["tells"], PYKKA), 3)
    report.at_least("asks/s over pykka", against(rates["asks"], PYKKA), 2)
    report.at_most("KB/idle actor over pykka", against(memory, PYKKA), 0.1)
    return report
