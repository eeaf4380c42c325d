"""The way from a caller's task into the tree."""

from typing import Any, Final, TypeVar

from callboard.actors.conversations import Deliver
from callboard.actors.stage import Stage
from callboard.domain.errors import CallboardError, Overloaded, RuntimeClosed, Unconfirmed
from callboard.store.shelf import Shelf
from callboard.supervision import ActorDied, Ask, MailboxFull, Ref

R = TypeVar("R")

TRIES: Final = 5


class Link:
    """Turns the kernel's errors into those that users know."""

    __slots__ = ("stage",)

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    async def deliver(self, shelf: Shelf, message: Ask[R], *, repeatable: bool = True) -> R:
        answer: R = await self.ask(Deliver(shelf, message), repeatable=repeatable)
        return answer

    async def ask(
        self, message: Ask[R], to: Ref[Any] | None = None, *, repeatable: bool = True
    ) -> R:
        """A `repeatable` message is sent again if the actor that had it crashes."""
        tries = 0
        while True:
            self.stage.store.check_open()
            try:
                return await (to or self.stage.conversations).ask(message, None)
            except MailboxFull as error:
                raise Overloaded("The conversation has too much mail. Try later.") from error
            except ActorDied as error:
                self.stage.store.check_open()
                if isinstance(error.__cause__, CallboardError):
                    raise error.__cause__ from None
                if not self.stage.conversations.alive:
                    raise RuntimeClosed("The runtime is closed.") from None
                tries += 1
                if not repeatable or tries == TRIES:
                    raise Unconfirmed(
                        f"The call may or may not have taken effect, because {error}. "
                        "A message that is sent with a key can safely be sent again."
                    ) from error
