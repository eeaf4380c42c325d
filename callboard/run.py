"""A caller's handle on one run."""

from collections.abc import AsyncIterator
from contextlib import suppress

from msgspec.structs import replace

from callboard.actors.conversation import StopRuns
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.events import Done, Event
from callboard.domain.limits import check_range
from callboard.domain.runlog import AgentRunLog
from callboard.domain.transcript import segments
from callboard.feed import Feed
from callboard.link import Link
from callboard.store.feeds import follow_run, stored_events
from callboard.store.shelf import Shelf


class Run:
    """The run goes on whether or not anybody holds this."""

    __slots__ = ("_link", "_shelf", "id")

    def __init__(self, link: Link, shelf: Shelf, run_id: str) -> None:
        self._link = link
        self._shelf = shelf
        self.id = run_id

    def events(self, after: int = 0) -> Feed[Event]:
        """This run's events with a `seq` above `after`. The last one is always `done`."""
        check_range("after", after, 0, 2**47)
        return Feed(self._batches(after))

    async def wait(self) -> AgentRunLog:
        """The closed log of this run, or of the last of the runs that recover it."""
        run_id: str | None = self.id
        while run_id is not None:
            while not (log := self._shelf.run(run_id).log).closed:
                await self._shelf.store.bells.wait(run_id)
            run_id = log.successor_run_id
        return typed(self._link, log)

    async def stop(self) -> AgentRunLog:
        """End this run, or the one that recovers it, and return the closed log."""
        await self._link.deliver(self._shelf, StopRuns(self._shelf.run(self.id).chain_id))
        return await self.wait()

    async def log(self) -> AgentRunLog:
        """This run's log as it is now."""
        return typed(self._link, self._shelf.log(self._shelf.run(self.id)))

    async def transcript(self) -> list[Event]:
        """The events so far, with deltas merged and without what was discarded."""
        return segments(stored_events(self._shelf, self.id))

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    async def _batches(self, after: int) -> AsyncIterator[list[Event]]:
        async for events in follow_run(self._shelf, self.id, after):
            if isinstance(done := events[-1], Done) and done.log.output is not None:
                events[-1] = replace(done, log=typed(self._link, done.log))
            yield events


def typed(link: Link, log: AgentRunLog) -> AgentRunLog:
    """Give `output` the agent's type. It stays plain data if that type has changed or is gone."""
    if log.output is not None:
        with suppress(NotFound, InvalidInput, ValueError):
            deliverable = link.stage.role(log.workspace, log.agent).deliverable
            if deliverable is not None and deliverable.shape is not None:
                return replace(log, output=deliverable.shape.convert(log.output))
    return log
