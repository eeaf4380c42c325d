"""The class that actors extend."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from anyio import CancelScope
from msgspec import Struct

from callboard.supervision.mailbox import Ref
from callboard.supervision.policy import Child, Supervision
from callboard.supervision.promise import Promise
from callboard.supervision.timers import Timer

if TYPE_CHECKING:
    from callboard.supervision.cell import Cell
    from callboard.supervision.system import System

M = TypeVar("M")
N = TypeVar("N")


class Actor(Generic[M]):
    """Private state and a handler that sees one message at a time.

    An exception from `started`, `receive` or a task crashes the actor. Its children, tasks, timers
    and watches end with it, and a restart makes a new instance. The methods below work from
    `started` on, not in `__init__`. Once the instance is ending, new timers, tasks and watches are
    void.
    """

    __slots__ = ("_cell",)
    _cell: "Cell[M]"

    supervision: Supervision = Supervision()

    def started(self) -> Awaitable[None] | None:
        """Runs before any mail, which waits until an awaitable returned from here is done."""
        return None

    def receive(self, message: M) -> object:
        """Handle one message; the return value answers an ask.

        A plain `def` costs no task. It may return a `Promise`, to answer later while the mailbox
        moves on. An `async def` holds the mailbox until it returns.
        """
        self.system.dead_letter(self.ref.path, message)
        return Promise.rejected(TypeError(f"{self.ref.path} takes no messages"))

    def stopped(self, reason: BaseException | None) -> Awaitable[None] | None:
        """Runs last, after its tasks and children are gone. `reason` is None on a normal stop."""
        return None

    @property
    def ref(self) -> Ref[M]:
        return self._cell

    @property
    def system(self) -> "System":
        return self._cell.system

    @property
    def restarts(self) -> int:
        """How many instances came before this one."""
        return self._cell.starts - 1

    @property
    def has_mail(self) -> bool:
        return self._cell.depth > 0

    def stop(self) -> None:
        """End normally when the current handler returns. A permanent child is then restarted."""
        self._cell.leave(self)

    def spawn(self, child: Child[N]) -> Ref[N]:
        """Start a child under this actor's `supervision`. Names are unique among siblings."""
        return self._cell.family_of(self).add(child)

    def child(self, name: str) -> Ref[Any] | None:
        family = self._cell.family
        return None if family is None else family.members.get(name)

    @property
    def children(self) -> list[Ref[Any]]:
        return list(self._cell.children())

    def watch(self, other: Ref[Any]) -> None:
        """Receive `Exited` when the other actor is gone for good, at once if it already is."""
        self._cell.watch(self, other)

    def after(self, delay_s: float, message: M) -> Timer:
        """Receive `message` later, whatever the bound."""
        return self._cell.after(self, delay_s, message)

    def upon(self, promise: Promise[Any], message: M) -> None:
        """Receive `message` when the promise is kept, or crash if it is rejected."""
        promise.on_settled(_Upon(self, message))

    def start_task(self, function: Callable[[], Awaitable[object]]) -> CancelScope:
        """Run `function` beside the mailbox, until it returns or the scope is cancelled."""
        return self._cell.start_task(self, function)


class _Upon(Struct):
    """A closure would take six times the memory."""

    actor: Actor[Any]
    message: object

    def __call__(self, promise: Promise[Any]) -> None:
        self.actor._cell.settled(self.actor, promise, self.message)


class Supervisor(Actor[Any]):
    """An actor that does nothing but keep a fixed list of children."""

    def __init__(
        self, children: Sequence[Child[Any]], supervision: Supervision = Actor.supervision
    ) -> None:
        self._specs = children
        self.supervision = supervision

    def started(self) -> None:
        for child in self._specs:
            self.spawn(child)
