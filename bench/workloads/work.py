"""A store full of tickets and waiting follow-ups: what it costs at rest, and the standard run."""

from pathlib import Path
from time import perf_counter, process_time
from types import ModuleType

import anyio

from bench.probe import settle
from bench.report import Report, divide, pick
from bench.runner import Bench, Figures
from bench.workloads import standard

AT_A_TIME = 500


async def fill(runtime, tickets: int, follow_ups: int) -> None:
    async def make(numbers) -> None:
        for n in numbers:
            if n < tickets:
                await runtime.create_ticket(f"Ticket {n}", "Something to do one day.")
            else:
                chat = await runtime.conversation(f"waiting-{n}")
                await runtime.schedule_follow_up(chat.name, "Look again.", after_s=86_400 + n)

    numbers = iter(range(tickets + follow_ups))
    async with anyio.create_task_group() as tasks:
        for _ in range(AT_A_TIME):
            tasks.start_soon(make, numbers)


async def probe(
    driver: ModuleType, data: Path, tickets: int, follow_ups: int, seconds: float
) -> Figures:
    from callboard import Agent, Runtime

    agents = [Agent(name="counter", model=driver.scripted_model(None))]
    async with Runtime.open(data / "full", agents=agents) as runtime:
        began = perf_counter()
        await fill(runtime, tickets, follow_ups)
        stored_per_s = (tickets + follow_ups) / (perf_counter() - began)
    settle()
    began = perf_counter()
    async with Runtime.open(data / "full", agents=agents) as runtime:
        await runtime.idle()
        open_ms = (perf_counter() - began) * 1000
        began, used = perf_counter(), process_time()
        await anyio.sleep(seconds * 2)
        idle_percent = 100 * (process_time() - used) / (perf_counter() - began)
    rates = {"empty": 0.0, "full": 0.0}
    # In this order, so that a drift in the machine's speed falls on both alike.
    for turn, name in enumerate(("empty", "full", "full", "empty")):
        figures = await standard.probe(driver, data / name, seconds, prefix=f"turn{turn}")
        rates[name] += figures["runs_per_s"] / 2
    return {"stored_per_s": stored_per_s, "open_ms": open_ms, "idle": idle_percent, **rates}


def compare(bench: Bench) -> Report:
    tickets, follow_ups, seconds = (1_000, 100, 0.2) if bench.quick else (100_000, 10_000, 2)
    ours = [each for each in bench.agent_runtimes if each.driver == "callboard"]
    sizes = {"tickets": tickets, "follow_ups": follow_ups, "seconds": seconds}
    figures = bench.medians(ours, lambda each: bench.probe(__name__, each, **sizes))
    idle, ratio = pick(figures, "idle"), divide(pick(figures, "full"), pick(figures, "empty"))
    report = Report(
        f"Stored work: {tickets:,} tickets and {follow_ups:,} waiting follow-ups",
        ours,
        {
            "stored/s": pick(figures, "stored_per_s"),
            "open, ms": pick(figures, "open_ms"),
            "idle, % of a core": idle,
            "standard runs/s": pick(figures, "full"),
            "over an empty store": ratio,
        },
    )
    report.at_most("idle, % of a core", idle, 1)
    report.at_least("standard runs/s over an empty store", ratio, 0.9)
    return report
