"""Many seeds, in as many processes as there are cores to spare."""

import multiprocessing
from collections import Counter
from collections.abc import Generator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING, Final

from callboard.domain.agent import Agent
from callboard.domain.errors import InvalidInput
from callboard.importing import imported
from callboard.testing.observations import FaultHit
from callboard.testing.outcome import Outcome

if TYPE_CHECKING:
    from callboard.testing.simulation import Simulation

SEEDS_PER_JOB: Final = 50


@dataclass
class Tally:
    """How often each kind of fault struck, how runs ended, and which seeds broke what."""

    seeds: int = 0
    simulated_s: float = 0
    faults: Counter[str] = field(default_factory=Counter)
    endings: Counter[str] = field(default_factory=Counter)
    failures: dict[int, str] = field(default_factory=dict)

    def add(self, outcome: Outcome) -> None:
        evidence = outcome.evidence
        self.seeds += 1
        self.simulated_s += evidence.observations[-1].at
        self.faults.update(hit.fault.partition("(")[0] for hit in evidence.all(FaultHit))
        self.endings.update(run.log.stop_reason or "open" for run in evidence.runs.values())
        if outcome.violations:
            self.failures[outcome.seed] = outcome.violations[0].invariant

    def merge(self, other: "Tally") -> None:
        self.seeds += other.seeds
        self.simulated_s += other.simulated_s
        self.faults += other.faults
        self.endings += other.endings
        self.failures |= other.failures


@cache
def load(app: str | None) -> "Simulation":
    """`module:name` is a `Simulation`, an agent, a list of agents, or a function that gives one."""
    from callboard.testing.simulation import Simulation

    if app is None:
        return Simulation()
    found = imported(app)
    if callable(found):
        found = found()
    if isinstance(found, Agent | list | tuple):
        return Simulation([found] if isinstance(found, Agent) else found)
    if not isinstance(found, Simulation):
        raise InvalidInput(f"{app} is not a Simulation, an Agent or a list of agents.")
    return found


def play(app: str | None, seeds: range, jobs: int = 1) -> Generator[Tally, None, None]:
    """The tally of each slice of the seeds, in order. Closing it drops the slices not begun."""
    slices = (seeds[at : at + SEEDS_PER_JOB] for at in range(0, len(seeds), SEEDS_PER_JOB))
    if jobs == 1:
        yield from map(partial(_play, app), slices)
        return
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(partial(_play, app), slices)
    finally:
        pool.shutdown(cancel_futures=True)


def _play(app: str | None, seeds: range) -> Tally:
    simulation, tally = load(app), Tally()
    for seed in seeds:
        tally.add(simulation.run(seed))
    return tally
