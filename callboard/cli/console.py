"""A person at a terminal, attending to one conversation at a time."""

import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cached_property
from typing import TypeVar

import trio

from callboard.chat import Chat
from callboard.cli.following import Follower
from callboard.cli.keyboard import at_keyboard, typed_lines
from callboard.cli.reading import Mark
from callboard.cli.screen import Screen
from callboard.cli.sitting import Sitting
from callboard.workspace import Workspace

T = TypeVar("T")


async def unless(event: trio.Event, work: Callable[[], Awaitable[T]]) -> T | None:
    """The result of `work`, or None if the event comes first and cancels it."""
    result = None
    async with trio.open_nursery() as tasks:

        async def cancel() -> None:
            await event.wait()
            tasks.cancel_scope.cancel()

        tasks.start_soon(cancel)
        result = await work()
        tasks.cancel_scope.cancel()
    return result


class Console:
    """`interrupted` is set by Ctrl-C, and `leaving` by other signals. `follower` is the latest."""

    def __init__(self, screen: Screen, unattended: bool = False) -> None:
        self.screen = screen
        self.unattended = unattended
        self.can_ask = not unattended and at_keyboard()
        self.has_approver = False  # The person, or an app's own.
        self.served = False
        self.as_owner = True
        self.cap_cents: float | None = None  # For each run, where the agent cannot be given one.
        self.interrupted = trio.Event()
        self.leaving = trio.Event()
        self.follower: Follower | None = None

    @cached_property
    def lines(self) -> trio.MemoryReceiveChannel[str]:
        return typed_lines()

    async def say(self, text: str) -> None:
        self.screen.notice(text)
        await self.flush()

    async def flush(self) -> None:
        # In a thread, so that a slow reader, such as a pager, does not hold up the runs.
        await trio.to_thread.run_sync(self.screen.flush, abandon_on_cancel=True)

    async def attend(self, workspace: Workspace, chat: Chat, mark: Mark) -> bool:
        """Show all that comes after `mark`, until the conversation rests. Return if it went well.

        Meanwhile each typed line answers or steers, and Ctrl-C stops.
        """
        async with Sitting.open(self, workspace, chat, mark) as sitting:
            async with trio.open_nursery() as tasks:
                if not self.unattended:
                    tasks.start_soon(sitting.hear, self.lines)
                rested = await sitting.rest()
                tasks.cancel_scope.cancel()
            return await sitting.conclude() and rested

    async def hear_signals(self, signals: AsyncIterator[int]) -> None:
        """After the first signal, Ctrl-C kills at once."""
        async for number in signals:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            if number == signal.SIGINT:
                self.interrupted.set()
                await self.say("Stopping. Press Ctrl-C again to quit at once.")
            else:
                self.leaving.set()
