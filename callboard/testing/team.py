"""Callboard's own simulation of tickets, pipelines, follow-ups, orchestration and the checker."""

from typing import Final

from callboard.testing import cast
from callboard.testing.invariants.work import ALL
from callboard.testing.simulation import Simulation
from callboard.testing.workloads import work

simulation: Final = Simulation(
    work.AGENTS,
    workload=work.traffic,
    invariants=ALL,
    make_deps=work.Notes,
    pipelines=work.PIPELINES,
    budget_policies=work.POLICIES,
    **cast.OPTIONS,
)
