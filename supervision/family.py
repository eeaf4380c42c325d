"""One actor's children, and the rules for restarting them."""

from collections import deque
from typing import TYPE_CHECKING, Any, Final, TypeVar

from callboard.supervision.errors import TooManyRestarts
from callboard.supervision.policy import Child, Supervision
from callboard.supervision.timers import Timer

if TYPE_CHECKING:
    from callboard.supervision.cell import Cell

M = TypeVar("M")

# Most families never restart a child, and share this until they do. Nothing is put in it.
_UNTROUBLED: Final[dict[Any, Any]] = {}


class Family:
    """Decides at once when a child goes down, and acts from the pump, outside any handler."""

    __slots__ = (
        "_crashes",
        "_doomed",
        "_halting",
        "_make_cell",
        "_policy",
        "_resting",
        "_retiring",
        "_system",
        "members",
        "owner",
        "starting",
        "stopping",
    )

    def __init__(
        self, owner: "Cell[Any]", policy: Supervision, make_cell: "type[Cell[Any]]"
    ) -> None:
        self.owner = owner
        self.members: dict[str, Cell[Any]] = {}
        self.starting: deque[Cell[Any]] | None = None
        self._system = owner.system
        self._policy = policy
        self._make_cell = make_cell
        # Those that a group restart has yet to halt, oldest first.
        self._halting: dict[Cell[Any], None] = _UNTROUBLED
        self._retiring: list[Cell[Any]] | None = None
        self._resting: dict[Cell[Any], Timer] = _UNTROUBLED
        self._crashes: dict[str | None, deque[float]] = _UNTROUBLED
        self.stopping = False
        self._doomed = False

    def add(self, spec: Child[M]) -> "Cell[M]":
        if spec.name in self.members:
            raise ValueError(f"{self.owner.path} already has a child named {spec.name!r}")
        cell = self.members[spec.name] = self._make_cell(self._system, spec, self)
        if self.starting:
            self.starting.append(cell)
            return cell
        # `spawn` may be called from a task, whose context variables are not the child's.
        self._system.context.copy().run(cell.start)
        if self._policy.strategy == "dynamic":
            return cell
        if self._doomed or cell.state not in ("idle", "dead"):
            self.starting = self.starting or deque([cell])
        return cell

    def remove(self, cell: "Cell[Any]") -> None:
        del self.members[cell.name]
        self._crashes.pop(cell.name, None)
        if cell in self._resting:
            self._resting.pop(cell).cancel()
        self.child_moved()

    def child_moved(self) -> None:
        if self.starting or self._halting or self.stopping:
            self._system.defer(self._advance)

    def child_down(self, cell: "Cell[Any]") -> None:
        restart = cell.spec.restart
        if not cell.alive or restart == "temporary" or self.owner.state == "stopping":
            cell.bury()
        elif cell in self._halting:
            self.child_moved()
        elif restart == "transient" and cell.reason is None:
            cell.bury()
        else:
            self._restart(cell)

    def stop_all(self) -> bool:
        """Stop what can be stopped now, youngest first. Return whether all are gone."""
        if self._policy.strategy == "dynamic":
            if not self.stopping:
                for cell in reversed(list(self.members.values())):
                    cell.retire()
        else:
            if self._retiring is None:
                self._retiring = list(self.members.values())
            while self._retiring:
                self._retiring[-1].retire()
                if self._retiring[-1].state != "dead":
                    break
                self._retiring.pop()
        self.stopping = bool(self.members)
        return not self.members

    def _restart(self, cell: "Cell[Any]") -> None:
        policy, system = self._policy, self._system
        now = system.clock()
        if self._crashes is _UNTROUBLED:
            self._crashes, self._resting = {}, {}
        key = cell.name if policy.strategy == "dynamic" else None
        recent = self._crashes.setdefault(key, deque())
        while recent and now - recent[0] >= policy.within_s:
            recent.popleft()
        recent.append(now)
        if len(recent) > policy.max_restarts:
            self._give_up(cell)
            return

        first = cell
        if policy.strategy in ("one_for_all", "rest_for_one"):
            members = list(self.members.values())
            group = members if policy.strategy == "one_for_all" else members[members.index(cell) :]
            halt, start = {*group, *self._halting}, {*group, *(self.starting or ())}
            self._halting = {each: None for each in members if each in halt}
            self.starting = deque(each for each in members if each in start)
            # A temporary child is about to go, and would take the group's back-off with it.
            first = next(each for each in group if each.spec.restart != "temporary")
            self.child_moved()
        delay_s = 0.0
        if policy.backoff is not None and len(recent) > 1:
            delay_s = policy.backoff.delay_s(len(recent) - 2, system.source.random)
        if first not in self._resting:
            self._resting[first] = system.call_later(delay_s, self._rested, first)

    def _give_up(self, cell: "Cell[Any]") -> None:
        if self._policy.strategy != "dynamic":
            error = TooManyRestarts(
                f"{cell.path} went down after {self._policy.max_restarts} restarts "
                f"in {self._policy.within_s:g} s"
            )
            error.__cause__ = cell.reason
            self._doomed = True
            self.owner.crash_soon(error)
        cell.bury()

    def _rested(self, cell: "Cell[Any]") -> None:
        del self._resting[cell]
        if self.starting and cell in self.starting:
            self._advance()
        elif self.owner.state != "stopping":
            cell.start()

    def _advance(self) -> None:
        if self._doomed or self.owner.state in ("stopping", "down", "dead"):
            if self.stopping:
                self.owner.wind_down()
            return
        while self._halting:
            cell, _ = self._halting.popitem()
            self._halting[cell] = None
            cell.halt(None)
            if cell.state == "stopping":
                return
            self._halting.popitem()
        while self.starting:
            cell = self.starting[0]
            if cell in self._resting:
                return
            cell.start()
            if self._doomed or cell.state in ("starting", "stopping", "down"):
                return
            self.starting.popleft()
        self.starting = None
        self.owner.check_ready()
