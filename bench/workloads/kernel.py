"""Bare actors that count their messages.

A kernel driver has `open_kernel()`, an async context manager that gives an object with the
operations below, or those that its runtime has. Each does its work so many times, and returns how
many times the actors say that it was done.
"""

from pathlib import Path
from time import perf_counter
from types import ModuleType

from bench.probe import resident_bytes
from bench.report import PYKKA, Report, against, pick
from bench.runner import Bench, Figures
from bench.script import expect

OPERATIONS = {
    "spawns": 2_000,
    "tells": 400_000,
    "asks": 30_000,
    "asks_to_async_handler": 10_000,
    "restarts": 5_000,
}


async def probe(driver: ModuleType, data: Path, scale: float) -> Figures:
    figures = {}
    async with driver.open_kernel() as kernel:
        for name, usual in OPERATIONS.items():
            if operation := getattr(kernel, name, None):
                times = round(usual * scale)
                await operation(times // 20)
                before = resident_bytes()
                began = perf_counter()
                done = await operation(times)
                figures[name] = times / (perf_counter() - began)
                expect(name, done, times)
                if name == "spawns":
                    figures["kb_per_actor"] = (resident_bytes() - before) / times / 1e3
    return figures


def compare(bench: Bench) -> Report:
    kernels = [each for each in bench.contenders if each.kernel]
    scale = 0.1 if bench.quick else 1
    figures = bench.medians(
        kernels, lambda each: bench.probe(__name__, each, each.kernel, scale=scale)
    )
    report = Report(
        "Kernel: one sender and one receiver",
        kernels,
        {f"{name.replace('_', ' ')}/s": pick(figures, name) for name in OPERATIONS},
    )
    memory = report.columns["KB/idle actor"] = pick(figures, "kb_per_actor")
    report.at_least("tells/s over pykka", against(pick(figures, "tells"), PYKKA), 3)
    report.at_least("asks/s over pykka", against(pick(figures, "asks"), PYKKA), 2)
    report.at_most("KB/idle actor over pykka", against(memory, PYKKA), 0.1)
    return report
