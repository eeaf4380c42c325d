"""Showing all the runs of a conversation as they happen."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from itertools import count

import trio
from msgspec.structs import replace

from callboard.chat import Chat
from callboard.cli.display import Display, Spent
from callboard.cli.reading import Mark
from callboard.cli.screen import Screen
from callboard.cli.text import one_line
from callboard.domain.approval import Approval
from callboard.domain.conversation import Message
from callboard.domain.events import Debug, Done, Event, Text, Thinking, ToolCall, ToolResult
from callboard.domain.runlog import AgentRunLog
from callboard.run import Run


@dataclass
class _Lane:
    """One run on the screen. With a `margin`, its deltas wait in `words` until they are whole."""

    log: AgentRunLog
    display: Display
    margin: str
    seq: int
    words: list[Event] = field(default_factory=list)
    subagents: list[str] = field(default_factory=list)


class Follower:
    """Shows what comes after `mark`. One run streams, and those beside it get a margin."""

    def __init__(
        self, screen: Screen, run: Callable[[str], Awaitable[Run]], chat: Chat, mark: Mark
    ) -> None:
        self.chat = chat
        self.denials: list[str] = []
        self._screen = screen
        self._run = run
        self._mark = mark
        self._lanes: dict[str, _Lane] = {}
        self._spent = Spent()
        self._subagents = count(1)
        self._moved = trio.Event()

    async def follow(self, shown: Callable[[bool], Awaitable[None]]) -> None:
        """Never returns. `shown` is awaited after each batch, with whether a run's state moved."""
        feed = self.chat.events()
        for log in await self._runs():
            # It may have closed before the feed began. A new subagent is shown by its parent.
            if log.closed and (not log.spawned_by_run_id or log.id in self._mark.open_runs):
                await self._take_the_rest(log.id)
                await shown(True)
        self._moved.set()
        async for items in feed.batches:
            await self._take(item for item in items if not isinstance(item, Message))
            await shown(any(isinstance(item, Debug | Done) for item in items))
            self._moved.set()

    async def caught_up(self) -> None:
        """Wait until each top-level run that has closed is shown to its end."""
        for log in await self._runs():
            due = log.closed and not log.spawned_by_run_id
            while due and not (log.id in self._lanes and self._lanes[log.id].log.closed):
                self._moved = trio.Event()
                await self._moved.wait()

    async def is_behind(self, approvals: Iterable[Approval]) -> bool:
        """Whether the call that one of them is about has yet to be shown."""
        for approval in approvals:
            lane, asked = self._lanes.get(approval.run_id), approval.call
            if asked is not None and not (lane and lane.display.knows(asked.id)):
                seen = lane.seq if lane else self._mark.open_runs.get(approval.run_id, 0)
                if (call := await self._call(approval.run_id, asked.id)) and call.seq > seen:
                    return True
        return False

    def show(self, run_id: str, events: Iterable[Event]) -> None:
        lane, screen = self._lanes[run_id], self._screen
        for event in events:
            if lane.log.closed or (event.seq <= lane.seq and not isinstance(event, Done)):
                continue
            lane.seq = event.seq
            lane.words.append(event)
            if isinstance(event, Done):
                lane.log = event.log
            elif isinstance(event, Debug) and event.code == "denied":
                self.denials.append(event.message)
            elif lane.margin and isinstance(event, Text | Thinking) and not screen.as_json:
                continue
            if lane.margin:
                screen.end_line()
            screen.margin = lane.margin
            for each in lane.words:
                lane.display.show(each)
            screen.margin = ""
            lane.words.clear()

    def unfinished(self) -> list[str]:
        """Subagents come before the runs that started them."""
        return [run_id for run_id, lane in reversed(self._lanes.items()) if not lane.log.closed]

    def last_logs(self) -> list[AgentRunLog]:
        """Of each agent, the newest run that was shown. The newest of all is last."""
        logs = sorted((lane.log for lane in self._lanes.values()), key=lambda log: log.id)
        latest = {log.agent: log for log in logs if log.spawned_by_run_id is None}
        return sorted(latest.values(), key=lambda log: log.id)

    async def _take(self, events: Iterable[Event]) -> None:
        for event in events:
            lane = self._lanes.get(event.run_id) or await self._lane(event.run_id)
            if isinstance(event, Debug) and event.code == "subagent":
                lane.subagents.append(event.message)
                await self._lane(event.message)
            elif isinstance(event, ToolResult | Done):  # A subagent's end comes before its result.
                for run_id in list(lane.subagents):
                    if (await (await self._run(run_id)).log()).closed:
                        lane.subagents.remove(run_id)
                        await self._take_the_rest(run_id)
            new = event.seq > lane.seq and not (lane.log.closed or self._screen.as_json)
            if new and isinstance(event, ToolResult) and not lane.display.knows(event.id):
                for run_id in filter(None, (event.run_id, lane.log.parent_run_id)):
                    if call := await self._call(run_id, event.id):
                        lane.display.remember(call)
                        break
            self.show(event.run_id, [event])

    async def _call(self, run_id: str, call_id: str) -> ToolCall | None:
        events = reversed(await (await self._run(run_id)).transcript())
        return next((e for e in events if isinstance(e, ToolCall) and e.id == call_id), None)

    async def _take_the_rest(self, run_id: str) -> None:
        if not (lane := await self._lane(run_id)).log.closed:
            async for events in (await self._run(run_id)).events(lane.seq).batches:
                await self._take(events)

    async def _runs(self) -> list[AgentRunLog]:
        mark, logs = self._mark, await self.chat.runs()
        return [log for log in logs if log.id > mark.newest_run_id or log.id in mark.open_runs]

    async def _lane(self, run_id: str) -> _Lane:
        if run_id in self._lanes:
            return self._lanes[run_id]
        log = await (await self._run(run_id)).log()
        live = [lane for lane in self._lanes.values() if not lane.log.closed]
        if log.spawned_by_run_id is not None:
            above = self._lanes.get(log.spawned_by_run_id)
            margin = f"{above.margin if above else ''}  {next(self._subagents)}┆ "
        elif any(not lane.margin and lane.log.agent != log.agent for lane in live):
            margin = f"{one_line(log.agent, 20)}┆ "
        else:
            margin = ""
        display = Display(self._screen, spent=self._spent)
        seq = self._mark.open_runs.get(log.id, 0)
        lane = self._lanes[log.id] = _Lane(replace(log, ended_at=None), display, margin, seq)
        return lane
