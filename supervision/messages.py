"""The values that the kernel itself defines."""

from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from msgspec import Struct

if TYPE_CHECKING:
    from callboard.supervision.mailbox import Ref

R = TypeVar("R", covariant=True)

State = Literal["down", "starting", "idle", "busy", "stopping", "dead"]


class Ask(Struct, Generic[R], frozen=True):
    """Base of a message whose answer has type `R`."""


class Exited(Struct, frozen=True):
    """A watched actor is gone for good. `reason` is None after a normal stop."""

    ref: "Ref[Any]"
    reason: BaseException | None


class DeadLetter(Struct, frozen=True):
    """A message that no actor will handle."""

    path: str
    message: object


class Snapshot(Struct, frozen=True):
    """One actor of the live tree, with those below it."""

    name: str
    kind: str
    state: State
    mailbox: int
    tasks: int
    restarts: int
    children: "list[Snapshot]"
