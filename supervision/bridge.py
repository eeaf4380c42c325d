"""A pykka actor in the tree."""

from typing import Any

import pykka

from callboard.supervision.actor import Actor
from callboard.supervision.errors import ActorDied
from callboard.supervision.executor import Hosted
from callboard.supervision.promise import Promise


class Threaded(Actor[Any]):
    """Runs a pykka actor on its own thread, and gives its `on_receive` one message at a time.

    The two live and die together: an exception in any of its hooks crashes this actor, its own
    `stop` ends this actor normally, and a restart makes a new instance on a new thread.
    """

    def __init__(self, actor_class: type[pykka.ThreadingActor], *args: Any) -> None:
        self._blueprint = (actor_class, *args)
        self.thread: Hosted | None = None

    async def started(self) -> None:
        self.thread = thread = self.system.executor.host(*self._blueprint)
        await thread.started
        self.start_task(self._follow)

    def receive(self, message: Any) -> object:
        return self._forward(message)

    async def stopped(self, reason: BaseException | None) -> None:
        if self.thread is not None and not self.thread.ended.settled:
            self.thread.stop()
            await self.thread.ended

    async def _forward(self, message: object) -> Any:
        assert self.thread is not None
        try:
            return await self.thread.ask(message)
        except ActorDied as error:
            if not self.thread.ended.settled:
                raise
            # The thread stopped itself before it came to this message, which is no crash.
            self.system.dead_letter(self.ref.path, message)
            self.stop()
            return Promise.rejected(error)

    async def _follow(self) -> None:
        assert self.thread is not None
        await self.thread.ended
        self.stop()
