"""Running agents under faults, one seed at a time."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial, update_wrapper
from pathlib import Path
from random import Random
from typing import Any, Final

from msgspec.structs import replace

from callboard.domain.agent import Agent
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import Limits, check_list
from callboard.store.directory import read_only, store_path
from callboard.store.store import Store
from callboard.testing import cast
from callboard.testing.campaign import Tally
from callboard.testing.evidence import Evidence
from callboard.testing.faults import ALL as ALL_FAULTS
from callboard.testing.faults import Fault
from callboard.testing.invariants import ALL as ALL_INVARIANTS
from callboard.testing.invariants import Invariant, Violation, judge
from callboard.testing.invariants.calls import results_tell_the_truth
from callboard.testing.outcome import Outcome
from callboard.testing.recording import Recording
from callboard.testing.simulator.disk import MemoryDisk
from callboard.testing.simulator.doubles import Doubles
from callboard.testing.simulator.scheduler import MAX_ROUNDS, run_seeded
from callboard.testing.simulator.world import World
from callboard.testing.workloads import ACTS, CAST_ACTS, Workload, random_traffic

DEADLINE_S: Final = 7 * 24 * 3600.0
MAX_SHRINK_RUNS: Final = 200


class Simulation:
    """Agents, a workload, the kinds of fault that may strike, and what must hold all the same.

    Without `agents` it runs Callboard's own cast. Without a `workload`, random callers send the
    `prompts`. A tool with effects needs one of the `stubs` (a function or a fixed result) or a
    place in `allow_effects`. `make_deps` is called once for each seed, and what it returns outlives
    that seed's crashes. Other keywords go to `Runtime.open`.
    """

    def __init__(
        self,
        agents: Iterable[Agent] | None = None,
        *,
        workload: Workload | None = None,
        prompts: Sequence[str] | None = None,
        stubs: Mapping[str, object] | None = None,
        allow_effects: Iterable[str] = (),
        recording: Recording | None = None,
        invariants: Iterable[Invariant] = (),
        kinds: Iterable[type[Fault]] = ALL_FAULTS,
        limits: Limits | None = None,
        make_deps: Callable[[], Any] = lambda: None,
        **options: Any,
    ) -> None:
        self.agents = cast.AGENTS if agents is None else tuple(check_list("agents", agents))
        if not self.agents or not all(isinstance(each, Agent) for each in self.agents):
            raise InvalidInput("A simulation takes a list of at least one callboard.Agent.")
        if isinstance(prompts, str) or (prompts is not None and not prompts):
            raise InvalidInput("prompts takes a list of at least one message.")
        if taken := {"deps", "machine"}.intersection(options):
            raise InvalidInput(f"The simulation sets {min(taken)}. For deps, give make_deps.")
        acts = ACTS
        if agents is None:
            prompts, acts, options = prompts or cast.SCRIPTS, CAST_ACTS, cast.OPTIONS | options
            allow_effects = (*cast.EFFECTS, *allow_effects)
            invariants = (cast.wiping_needs_approval, *invariants)
        self.workload = workload or random_traffic(prompts or ["Hello."], acts)
        own = list(ALL_INVARIANTS)
        if agents is not None and options.get("after_tool") is not None:
            lenient = partial(results_tell_the_truth, rewritten=True)
            own[own.index(results_tell_the_truth)] = update_wrapper(lenient, results_tell_the_truth)
        self.invariants = (*own, *invariants)
        self.kinds = tuple(kinds)
        self.make_deps = make_deps
        self.options = options
        self.doubles = Doubles(
            self.agents, stubs or {}, allow_effects, recording, options.get("tools", ())
        )
        self._limits = limits
        self._varies = agents is None and workload is None

    def run(self, seed: int = 0, faults: Sequence[Fault] | None = None) -> Outcome:
        """Play one seed on virtual time: with its own random faults, or with just these."""
        data = Path(tempfile.gettempdir(), f"callboard-simulation-{secrets.token_hex(8)}")
        world = World(self, seed, _checked(faults), data)
        spinning = partial(world.abandon, f"It is still busy after {MAX_ROUNDS:,} rounds of tasks.")
        try:
            run_seeded(partial(world.play, DEADLINE_S), seed, spinning)
        finally:
            shutil.rmtree(data, ignore_errors=True)
        assert world.disk is not None
        return self._judged(world, world.disk)

    async def run_live(
        self,
        data: str | os.PathLike[str],
        seed: int = 0,
        faults: Sequence[Fault] | None = None,
        *,
        longest_wait_s: float = 0.2,
        deadline_s: float = 120,
    ) -> Outcome:
        """Play it in real time on the running event loop, with threads and a new LMDB store.

        Hangs, silences, back-offs and the workload's pauses are cut to `longest_wait_s`.
        """
        if store_path(Path(data)).exists():
            raise InvalidInput(f"{data} already holds a store. Faults need a new directory.")
        world = World(self, seed, _checked(faults), Path(data), longest_wait_s)
        await world.play(deadline_s)
        with read_only(Path(data)) as store, closing(MemoryDisk()) as copy:
            copy.commit(dict(store.scan(b"")), ())
        return self._judged(world, copy)

    def shrink(self, failure: Outcome) -> Outcome:
        """The same seed, breaking the same invariant, with as few of its faults as it can."""
        if failure.ok:
            return failure
        broken, runs = failure.violations[0].invariant, 0
        while runs < MAX_SHRINK_RUNS:
            for fewer in _simpler(list(failure.faults)):
                runs += 1
                tried = self.run(failure.seed, fewer)
                left = [each for each in tried.violations if each.invariant != "placed_faults_hit"]
                if any(each.invariant == broken for each in left):
                    failure = Outcome(tried.seed, tried.faults, left, tried.evidence)
                    break
            else:
                break
        return failure

    def check(self, seeds: int | Iterable[int] = 100) -> Tally:
        """Play many seeds. The first that fails is shrunk, and raised as `SimulationFailed`."""
        __tracebackhide__ = True
        tally = Tally()
        for seed in range(seeds) if isinstance(seeds, int) else seeds:
            tally.add(self.shrink(self.run(seed)).check())
        return tally

    def setting(
        self, random: Random, longest_wait_s: float | None
    ) -> tuple[list[Agent], dict[str, Any]]:
        """The agents of one seed, and its other arguments for `Runtime.open`."""
        agents, options = list(self.agents), self.options
        if self._varies:
            agents = random.sample(agents, random.choice((1, 1, 2)))
            options = cast.draw_options(random) | options
        limits = self._limits or options.get("limits") or Limits()
        if longest_wait_s is not None:
            waits = ("retry_backoff_s", "recovery_backoff_s", "conversation_idle_s")
            cut = {name: min(getattr(limits, name), longest_wait_s / 8) for name in waits}
            cut["approval_timeout_s"] = min(limits.approval_timeout_s, longest_wait_s)
            limits = replace(limits, **cut)
        return agents, options | {"limits": limits}

    def _judged(self, world: World, disk: MemoryDisk) -> Outcome:
        evidence = Evidence(world.observations, Store(disk), world.deps)
        violations = judge(evidence, self.invariants)
        violations += [
            Violation("placed_faults_hit", f"{fault!r} never had its chance.")
            for fault in world.injector.missed
        ]
        return Outcome(world.seed, world.injector.hit, violations, evidence, disk.digest())


def _checked(faults: Sequence[Fault] | None) -> Sequence[Fault] | None:
    for fault in faults or ():
        if not isinstance(fault, Fault):
            raise InvalidInput(
                f"faults takes placed faults such as Kill(nth=3), not {fault!r:.60}."
            )
    return faults


def _simpler(faults: list[Fault]) -> Iterable[list[Fault]]:
    if len(faults) > 1:
        yield []
    if len(faults) > 2:
        yield from ([fault] for fault in faults)
    for place in reversed(range(len(faults))):
        yield faults[:place] + faults[place + 1 :]
    for place, fault in enumerate(faults):
        for times in sorted({1, fault.times - 1}) if fault.times > 1 else ():
            yield [*faults[:place], replace(fault, times=times), *faults[place + 1 :]]
