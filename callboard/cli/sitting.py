"""The time that a console spends on one conversation."""

from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Final, Self

import trio

from callboard.chat import Chat
from callboard.cli.author import author
from callboard.cli.display import Display
from callboard.cli.following import Follower
from callboard.cli.logs import dollars
from callboard.cli.questions import Questions
from callboard.cli.reading import Mark
from callboard.cli.text import check_decoded, one_line
from callboard.domain.attachments import Attachment
from callboard.domain.commands import parse_command
from callboard.domain.errors import Busy, InvalidInput, NotFound, Overloaded
from callboard.domain.goal import Terms
from callboard.domain.text import counted
from callboard.goals import describe
from callboard.remote.errors import Forbidden
from callboard.run import Run
from callboard.workspace import Workspace

if TYPE_CHECKING:
    from callboard.cli.console import Console

FULL_QUEUE_WAIT_S: Final = 0.1
HOLD_CHECK_S: Final = 0.25
REFUSALS: Final = (Busy, Forbidden, InvalidInput, NotFound)


async def send(
    console: "Console", chat: Chat, text: str, attachments: Sequence[Attachment] = ()
) -> Run:
    """As the person at the terminal. The answer to a command that needs no run is printed."""
    command = parse_command(text, ())
    goal = command is not None and not command.skill and command.name in ("goal", "loop")
    if goal and console.cap_cents is not None:
        raise InvalidInput("On a server, --max-cost cannot cap a goal. Give the goal a --budget.")
    live = [log.id for log in await chat.runs() if not log.closed] if goal else []
    run = await chat.send(
        text,
        attachments=attachments,
        author=author(),
        owner=console.as_owner,
        max_cost_cents=console.cap_cents,
    )
    if goal and console.served and run.id and (run.id in live or (await run.log()).goal_id is None):
        if run.id not in live:
            await run.stop()  # It has none of the goal's bounds.
        raise InvalidInput(
            f"No goal was started: the server's agent {chat.agent} needs autonomous = true."
        )
    if goal and run.id and (started := await chat.goal()) is not None:
        console.screen.notice(_bounds(started.terms))
    if not run.id and console.screen.as_json:
        for event in await run.transcript():
            Display(console.screen).show(event)
    elif not run.id:
        console.screen.line((await run.log()).summary, "  ")
    return run


def _bounds(terms: Terms) -> str:
    bounds = [f"a budget of {dollars(terms.budget_cents)}"]
    if terms.max_segments is not None:
        bounds.append(f"at most {counted(terms.max_segments, 'segment')}")
    if terms.days is not None:
        bounds.append(f"at most {terms.days:g} day{'s' * (terms.days != 1)}")
    if terms.kind == "goal":
        bounds.append(f"`{terms.verify}` to verify it" if terms.verify else "no --verify command")
    return f"The {terms.kind} has {', '.join(bounds)}."


class Sitting:
    def __init__(self, console: "Console", workspace: Workspace, chat: Chat, mark: Mark) -> None:
        self.console = console
        self.workspace = workspace
        self.chat = chat
        self.follower = console.follower = Follower(console.screen, workspace.run, chat, mark)
        self.questions = Questions(console.screen, workspace, chat.name)
        self._sending = trio.Lock()
        self._behind = False

    @classmethod
    @asynccontextmanager
    async def open(
        cls, console: "Console", workspace: Workspace, chat: Chat, mark: Mark
    ) -> AsyncIterator[Self]:
        """While it is open, events are shown, questions are put, and Ctrl-C stops the runs."""
        sitting = cls(console, workspace, chat, mark)
        if console.unattended:
            await sitting.questions.deny_all()
        async with trio.open_nursery() as tasks:
            tasks.start_soon(sitting.follower.follow, sitting._shown)
            tasks.start_soon(sitting._stop_when_interrupted)
            yield sitting
            tasks.cancel_scope.cancel()

    async def hear(self, lines: AsyncIterable[str]) -> None:
        async for line in lines:
            try:
                await self.take(line)
            except REFUSALS as error:
                await self.console.say(one_line(str(error)))
        if self.console.can_ask:  # Ctrl-D: nobody is left to answer.
            self.console.can_ask, self.console.unattended = False, True
            await self.questions.deny_all()

    async def take(self, line: str) -> None:
        """A line is the answer to the open question, or else a message."""
        if not await self.questions.answer(check_decoded(line)):
            live = self.follower.unfinished()
            if (run := await self._send_when_there_is_room(line)) and run.id in live:
                self.console.screen.notice("Queued for the agent's next turn.")
            self.questions.remind()
        await self.console.flush()

    async def rest(self) -> bool:
        """Wait until all is done and shown. Return False as soon as only a person could help."""
        while True:
            if not (obstacles := await self._idle_or_obstacles()):
                await self.follower.caught_up()
                # A line that came too late to steer has started another run, or is about to.
                async with self._sending:
                    if all(log.closed for log in await self.chat.runs()):
                        await self.follower.caught_up()
                        return True
            else:
                await self.follower.caught_up()
                for obstacle in obstacles:
                    await self.console.say(obstacle)
                return False

    async def _idle_or_obstacles(self) -> list[str]:
        found: list[str] = []
        async with trio.open_nursery() as tasks:

            async def idle() -> None:
                await self.chat.idle()
                tasks.cancel_scope.cancel()

            tasks.start_soon(idle)
            while not found:
                await trio.sleep(HOLD_CHECK_S)
                found = await self.obstacles()
            tasks.cancel_scope.cancel()
        return found

    async def obstacles(self) -> list[str]:
        found = [
            f"Run {log.id} of conversation {self.chat.name} cannot start. {why}"
            for log, why in await self.chat.held()
        ]
        if not (self.console.has_approver or self.console.unattended):
            found += [
                f"Conversation {self.chat.name} waits for `callboard approve {each.id}`."
                for each in await self.questions.pending()
            ]
        return found

    async def conclude(self) -> bool:
        """Sum up. Return whether the goal was completed, or else whether every agent delivered."""
        screen, logs = self.console.screen, self.follower.last_logs()
        if (denials := self.follower.denials) and not self.console.can_ask:
            screen.notice(f"Denied {counted(len(denials), 'time')}:")
            for denial, times in Counter(denials).items():
                screen.notice(f"  {one_line(denial)}" + f" ({times} times)" * (times > 1))
            if any("needs approval" in each for each in denials):  # It lifts no `deny`.
                allow = "The server's --allow" if self.console.served else "--allow"
                screen.notice(f"{allow} EFFECT, or a rule, gives leave beforehand.")
        succeeded = all(log.delivered for log in logs)
        if any(log.goal_id for log in logs) and (goal := await self.chat.goal()):
            screen.notice(describe(goal).partition("\n")[0])
            succeeded = goal.status == "completed"
        await self.console.flush()
        return succeeded

    async def _shown(self, moved: bool) -> None:
        console, questions = self.console, self.questions
        if moved and console.unattended:
            await questions.deny_all()
        elif (moved or self._behind) and (console.can_ask or console.served):
            self._behind = await self.follower.is_behind(await questions.pending())
            if not self._behind:
                await (questions.ask() if console.can_ask else questions.announce())
        await self.console.flush()

    async def _send_when_there_is_room(self, line: str) -> Run | None:
        while not self.console.interrupted.is_set():
            try:
                async with self._sending:
                    return await send(self.console, self.chat, line)
            except Overloaded:
                await trio.sleep(FULL_QUEUE_WAIT_S)
        return None

    async def _stop_when_interrupted(self) -> None:
        await self.console.interrupted.wait()
        await self.chat.stop()
        await self.chat.stop()  # A line that was on its way may have started another run.
