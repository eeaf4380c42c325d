"""Callboard's own simulation of tickets, pipelines, follow-ups, orchestration and the checker."""

from typing import Final

from callboard.testing import cast
from callboard.testing.invariants.work import ALL
from callboard.testing.simulation import Simulation
from callboard.testing.workloads import random_traffic, work

simulation: Final = Simulation(
    work.AGENTS,
    workload=random_traffic(work.PROMPTS, work.ACTS),
    invariants=ALL,
    make_deps=work.Notes,
    pipelines=work.PIPELINES,
    budget_policies=work.POLICIES,
    **cast.OPTIONS,
)
