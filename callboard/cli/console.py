"""A person at a terminal, attending to one conversation at a time."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cached_property
from typing import Final

import trio

from callboard.chat import Chat
from callboard.cli.display import Display
from callboard.cli.keyboard import typed_lines
from callboard.cli.screen import Screen
from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.errors import Overloaded
from callboard.domain.events import Done, Event
from callboard.domain.runlog import AgentRunLog
from callboard.run import Run
from callboard.workspace import Workspace

FULL_QUEUE_WAIT_S: Final = 0.1


class Console:
    """`interrupted` is set by Ctrl-C. `latest` is the last event shown, from `workspace`."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.display = Display(screen)
        self.interrupted = trio.Event()
        self.latest: Event | None = None
        self.workspace = DEFAULT_WORKSPACE

    @cached_property
    def lines(self) -> trio.MemoryReceiveChannel[str]:
        return typed_lines()

    async def say(self, text: str) -> None:
        self.screen.notice(text)
        await self._flush()

    async def attend(
        self, workspace: Workspace, chat: Chat, run: Run, after: int = 0
    ) -> AgentRunLog:
        """Show `run` from past the event `after`, and each later run. Return the last one's log.

        Meanwhile each typed line steers, and Ctrl-C stops.
        """
        self.workspace, sending = workspace.name, trio.Lock()
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._steer, chat.send, sending)
            tasks.start_soon(self._stop_when_interrupted, chat)
            while True:
                log = await self._follow(run, after)
                # A line that came too late to steer has started another run, or is about to.
                async with sending:
                    later = [
                        each.id
                        for each in await chat.runs()
                        if each.id > log.id and each.spawned_by_run_id is None
                    ]
                    if not later:
                        tasks.cancel_scope.cancel()
                        break
                run, after = await workspace.run(later[0]), 0
        return log

    async def hear_signals(self, signals: AsyncIterator[int], leave: Callable[[], None]) -> None:
        """Ctrl-C interrupts, and other signals call `leave`. A further Ctrl-C kills at once."""
        async for number in signals:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            if number == signal.SIGINT:
                self.interrupted.set()
                await self.say("Stopping. Press Ctrl-C again to quit at once.")
            else:
                leave()

    async def _follow(self, run: Run, after: int) -> AgentRunLog:
        async for events in run.events(after).batches:
            for event in events:
                self.display.show(event)
            self.latest = events[-1]
            await self._flush()
        assert isinstance(self.latest, Done)
        return self.latest.log

    async def _steer(self, send: Callable[[str], Awaitable[Run]], sending: trio.Lock) -> None:
        async for line in self.lines:
            while not self.interrupted.is_set():
                try:
                    async with sending:
                        await send(line)
                except Overloaded:
                    await trio.sleep(FULL_QUEUE_WAIT_S)
                else:
                    await self.say("Queued for the agent's next turn.")
                    break

    async def _stop_when_interrupted(self, chat: Chat) -> None:
        await self.interrupted.wait()
        await chat.stop()
        await chat.stop()  # A line that was on its way may have started another run.

    async def _flush(self) -> None:
        # In a thread, so that a slow reader, such as a pager, does not hold up the runs.
        await trio.to_thread.run_sync(self.screen.flush, abandon_on_cancel=True)
