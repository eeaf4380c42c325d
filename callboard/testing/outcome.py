"""What one seed came to, and how to read it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from msgspec.structs import asdict

from callboard.testing import observations as seen
from callboard.testing.evidence import Evidence
from callboard.testing.faults import Fault
from callboard.testing.invariants import Violation

MAX_VIOLATIONS_SHOWN: Final = 5
MAX_LINES_SHOWN: Final = 200

_ID: Final = re.compile(r"\b[0-9a-f]{32}\b")
_CONTROL: Final = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_CHATTER: Final = (seen.Committed, seen.ModelBilled, seen.Saw, seen.SawMessage, seen.SawPublished)


class SimulationFailed(AssertionError):
    """Its message has the seed, the violations, the faults and the timeline."""


@dataclass(frozen=True, repr=False)
class Outcome:
    """`faults` are those that struck. Placing them on the same seed gives the same run."""

    seed: int
    faults: Sequence[Fault]
    violations: Sequence[Violation]
    evidence: Evidence
    disk_digest: str = ""

    @property
    def ok(self) -> bool:
        return not self.violations

    def check(self) -> "Outcome":
        __tracebackhide__ = True
        if self.violations:
            raise SimulationFailed(self.report())
        return self

    def trace(self) -> bytes:
        """Every observation as a line of JSON, and last the digest of the simulated disk."""
        return seen.encode(self.evidence.observations) + f'"{self.disk_digest}"\n'.encode()

    def timeline(self, *, everything: bool = False) -> str:
        """Commits, bills and subscribers' events are left out, unless `everything` is set."""
        return self._readable("\n".join(self._lines(everything)))

    def report(self, *, everything: bool = False) -> str:
        count = len(self.violations)
        parts = [f"Seed {self.seed}: {count or 'no'} violation{'' if count == 1 else 's'}."]
        parts += [f"  {each}".rstrip() for each in self.violations[:MAX_VIOLATIONS_SHOWN]]
        parts += ["", "faults = [", *(f"    {fault!r}," for fault in self.faults), "]", ""]
        watched = any(re.search(r"subscriber\d", each.message) for each in self.violations)
        lines = self._lines(everything or watched)
        if not everything and (extra := len(lines) - MAX_LINES_SHOWN) > 0:
            half = MAX_LINES_SHOWN // 2
            lines[half:-half] = [f"{'':>11}({extra} lines are left out)"]
        return self._readable("\n".join([*parts, *lines]))

    def __repr__(self) -> str:
        return f"<Outcome of seed {self.seed}: {[str(each) for each in self.violations] or 'ok'}>"

    def _lines(self, everything: bool) -> list[str]:
        return [
            f"{each.at:9.3f} {'!' if isinstance(each, seen.FaultHit) else ' '} {_line(each)}"
            for each in self.evidence.observations
            if everything or not isinstance(each, _CHATTER)
        ]

    def _readable(self, text: str) -> str:
        """Give runs and conversations short names, and keep control characters off the terminal."""
        names = {key: repr(each) for key, each in self.evidence.conversations.items()}
        names |= {key: f"run{n}" for n, key in enumerate(sorted(self.evidence.runs), 1)}
        text = _ID.sub(lambda found: names.get(found[0], f"#{found[0][-6:]}"), text)
        return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _line(observation: seen.Observation) -> str:
    match observation:
        case seen.FaultHit(fault):
            return fault
        case seen.ModelCalled(workspace, conversation, agent, history):
            last = f"{history[-1].role}: {history[-1].text!r:.70}" if history else "nothing"
            told = f"{agent} in {workspace}/{conversation}, {len(history)} messages, last {last}"
        case seen.Waited(_, log):
            told = f"{log.id} {log.status} {log.stop_reason} {log.summary!r:.70}"
        case seen.Crashed(actor, error):
            told = f"{actor} {error.strip().splitlines()[-1]:.100}"
        case seen.Problem(invariant):
            told = invariant
        case _:
            values = asdict(observation)
            told = " ".join(_value(k, v) for k, v in values.items() if k != "at" and v)
    return f"{type(observation).__name__:<14}{told}".rstrip()


def _value(name: str, value: Any) -> str:
    if isinstance(value, str):
        return f"{value!r:.70}" if name in ("text", "content") else value
    return name if value is True else f"{name}={value!r:.70}"
