"""A caller's handle on one run."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NoReturn

from msgspec.structs import replace

from callboard.actors.conversation import PauseRuns, Send, StopRuns
from callboard.actors.runs import Choice
from callboard.domain.conversation import ConversationInfo, Draft, Wake
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.events import Done, Event, Text
from callboard.domain.limits import check_range
from callboard.domain.runlog import AgentRunLog
from callboard.domain.runtree import RunTree, run_tree
from callboard.domain.transcript import segments
from callboard.feed import Feed
from callboard.link import Link
from callboard.store.feeds import RunFeed, last_log, stored_events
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
        return typed(self._link, await last_log(self._shelf, self.id))

    async def stop(self) -> AgentRunLog:
        """End this run, or the one that recovers it, and return the closed log."""
        await self._link.deliver(self._shelf, StopRuns(self._chain()))
        return await self.wait()

    async def pause(self) -> None:
        """Hold the run and its subagents at their next turn boundary, across restarts too."""
        await self._link.deliver(self._shelf, PauseRuns(self._chain(), True))

    async def resume(self) -> None:
        await self._link.deliver(self._shelf, PauseRuns(self._chain(), False))

    async def retry(self) -> "Run":
        """Send the message that woke this closed run again, as a new run with its own log."""
        record = self._shelf.run(self.id)
        wake = self._shelf.message(record.message_seq)
        if wake is None or record.depth or record.compact or record.log.goal_id is not None:
            raise InvalidInput("A subagent, a compaction or a goal's segment cannot be retried.")
        log, errand = record.log, record.errand
        again = Draft(
            wake.text,
            wake.agent or wake.author,
            metadata=wake.metadata,
            attachments=wake.attachments,
            max_cost_cents=record.cap_cents,
            prompt=wake.prompt,
            wake=Wake(ticket_id=log.ticket_id, errand=errand if errand and errand.mode else None),
            owner=wake.owner,
            alone=True,
            plain=not wake.wakes_left,
            retry_of=log,
        )
        self._link.stage.cast(log.workspace, log.agent)
        run_id = await self._link.deliver(self._shelf, Send((log.agent,), again), repeatable=False)
        return Run(self._link, self._shelf, run_id)

    async def tree(self) -> RunTree:
        """This run's first attempt, with its subagents and all the attempts that followed."""
        return run_tree(map(self._shelf.log, self._shelf.runs()), self.id)

    async def log(self) -> AgentRunLog:
        """This run's log as it is now."""
        return typed(self._link, self._shelf.log(self._shelf.run(self.id)))

    async def transcript(self) -> list[Event]:
        """The events so far, with deltas merged and without what was discarded."""
        return segments(stored_events(self._shelf, self.id))

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def _chain(self) -> Choice:
        chain_id = self._shelf.run(self.id).chain_id
        return lambda record: record.chain_id == chain_id

    def _batches(self, after: int) -> AsyncIterator[list[Event]]:
        return RunFeed(self._shelf, self.id, after, self._typed)

    def _typed(self, log: AgentRunLog) -> AgentRunLog:
        return typed(self._link, log)


class Answered(Run):
    """A command that needed no run. Its `id` is empty, and its answer is stored nowhere."""

    __slots__ = ("_log",)

    def __init__(
        self, link: Link, shelf: Shelf, info: ConversationInfo, agent: str, answer: str
    ) -> None:
        super().__init__(link, shelf, "")
        now = link.stage.now()
        self._log = AgentRunLog(
            id="",
            workspace=info.workspace,
            conversation=info.name,
            agent=agent,
            adapter="command",
            mode=info.mode,
            status="completed",
            liveness="completed",
            delivered=True,
            stop_reason="finished",
            summary=answer,
            started_at=now,
            ended_at=now,
        )

    async def log(self) -> AgentRunLog:
        return self._log

    wait = stop = log

    async def tree(self) -> RunTree:
        return RunTree(self._log)

    async def retry(self) -> NoReturn:
        raise InvalidInput("This command started no run.")

    pause = resume = retry

    async def transcript(self) -> list[Event]:
        return [Text(self._log.summary, 1), Done(self._log, 2)]

    async def _batches(self, after: int) -> AsyncIterator[list[Event]]:
        yield (await self.transcript())[min(after, 1) :]


def typed(link: Link, log: AgentRunLog) -> AgentRunLog:
    """Give `output` the agent's type. It stays plain data if that type has changed or is gone."""
    if log.output is not None and log.mode == "chat":
        with suppress(NotFound, InvalidInput, ValueError):
            if (shape := link.stage.role(log.workspace, log.agent).output) is not None:
                return replace(log, output=shape.convert({"output": log.output})["output"])
    return log
