"""The pytest plugin. Every pytest run loads it, so only its fixture imports the simulator."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from callboard.testing.faults import Fault
    from callboard.testing.outcome import Outcome


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("callboard")
    group.addoption("--callboard-seeds", type=int, metavar="N", help="seeds for each simulation")
    group.addoption("--callboard-seed", type=int, metavar="S", help="replay this seed alone")


@pytest.fixture
def simulate(request: pytest.FixtureRequest) -> Callable[..., "Outcome"]:
    """Run a `Simulation`, or one made from these arguments, and fail the test if a seed fails.

    It plays `seeds` seeds with random faults, or with the `faults` given, and returns the last
    seed's outcome.
    """
    from callboard.testing.simulation import Simulation

    def simulate(
        subject: Any = None,
        *,
        seeds: int | Iterable[int] | None = None,
        faults: "Sequence[Fault] | None" = None,
        **arguments: Any,
    ) -> "Outcome":
        __tracebackhide__ = True
        ready = isinstance(subject, Simulation) and not arguments
        simulation = subject if ready else Simulation(subject, **arguments)
        if (seed := request.config.getoption("callboard_seed")) is not None:
            seeds = [seed]
        elif faults is None:
            seeds = request.config.getoption("callboard_seeds") or seeds
        if seeds is None:
            seeds = 100 if faults is None else 1
        outcome = None
        for seed in range(seeds) if isinstance(seeds, int) else seeds:
            outcome = simulation.run(seed, faults)
            if not outcome.ok:
                report = (simulation.shrink(outcome) if faults is None else outcome).report()
                pytest.fail(f"{report}\n\nReplay it with --callboard-seed={seed}", pytrace=False)
        if outcome is None:
            raise ValueError("simulate needs at least one seed.")
        return outcome

    return simulate
