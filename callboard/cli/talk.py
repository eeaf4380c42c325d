"""The interactive conversation, and the commands that only it has."""

from collections.abc import AsyncIterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Final, get_args

from callboard.cli.author import author
from callboard.cli.console import Console, unless
from callboard.cli.patches import print_patches, work_of
from callboard.cli.reading import folders_of
from callboard.cli.sitting import REFUSALS, Sitting
from callboard.cli.text import one_line
from callboard.cli.visit import Visit
from callboard.domain.commands import BUILT_IN, parse_command
from callboard.domain.errors import InvalidInput, IsolationError
from callboard.domain.modes import Mode, check_mode
from callboard.remote.errors import Forbidden
from callboard.run import Run
from callboard.runtime import Runtime

CONTROLS: Final = {
    "stop": "Stop the runs, and pause the goal. Ctrl-C does the same.",
    "pause": "Hold the runs at their next turn.",
    "resume": "Let paused runs go on.",
    "takeover": "Hold all agents back while you edit their files.",
    "handback": "[NOTE]  Tell them what you changed, and let them go on.",
    "retry": "Send the message that woke the last run again.",
    "mode": f"[{'|'.join(get_args(Mode))}]  Show or change the mode.",
    "diff": "Print the changes in the worktrees.",
    "help": "Print this.",
    "quit": "Leave, as Ctrl-D does. Unfinished work goes on when you come back.",
    "exit": "The same.",
}
_WITH_TEXT: Final = ("handback", "mode")
_OTHERS: Final = (
    "Also /plan, /todo, /compact, /goal, /loop, /skill:NAME and @AGENT. "
    "A line steers the agent while it works. Alt-Enter starts a new line."
)


async def talk(visit: Visit, runtime: Runtime, console: Console) -> bool:
    workspace = runtime.workspace(visit.workspace)
    async with visit.begin(runtime, console) as chat:
        agents = await workspace.agents()
    await console.say(f"Conversation {chat.name}, with {', '.join(agents)}. /help lists commands.")
    typing = console.can_ask and console.screen.is_terminal
    async with Sitting.open(console, workspace, chat, visit.mark) as sitting:
        with ExitStack() as stack:
            if typing:
                from callboard.cli.editor import edited_lines

                words = [f"/{each}" for each in (*CONTROLS, *BUILT_IN)] + [f"@{a}" for a in agents]
                lines = stack.enter_context(edited_lines(console.screen, words))
            else:
                lines = console.lines
            hearing = partial(Talk(visit, sitting).hear, lines, in_turn=not console.can_ask)
            await unless(console.interrupted, hearing)
            if console.interrupted.is_set():
                await sitting.rest()
    info = await chat.info()
    if visit.info is None and not (info.todo or info.takeover or await chat.messages(limit=1)):
        with suppress(Forbidden):
            await chat.delete(force=True)
    else:
        await visit.take_leave(console, chat)
        await console.say(f"To go on: {visit.command('chat', '--conversation', chat.name)}")
    return not console.interrupted.is_set()


class Talk:
    def __init__(self, visit: Visit, sitting: Sitting) -> None:
        self._visit = visit
        self._sitting = sitting
        self._chat = sitting.chat
        self._screen = sitting.console.screen

    async def hear(self, lines: AsyncIterable[str], in_turn: bool) -> None:
        """With `in_turn`, as for a script, each line waits until the one before is dealt with."""
        sitting = self._sitting
        if (await self._chat.info()).takeover is not None:
            await sitting.console.say("You have taken over. /handback lets the agents go on.")
        for obstacle in await sitting.obstacles():
            await sitting.console.say(obstacle)
        async for line in lines:
            self._screen.line(line, "» ", fg="magenta")
            command = parse_command(line, CONTROLS)
            try:
                if command is None or command.name not in CONTROLS or "/skill:" in line.split()[0]:
                    await sitting.take(line)
                elif command.name in ("quit", "exit"):
                    break
                else:
                    await self._control(command.name, command.rest)
            except (*REFUSALS, IsolationError) as error:
                self._screen.notice(one_line(str(error)))
            await sitting.console.flush()
            if in_turn:
                await sitting.rest()

    async def _control(self, name: str, text: str) -> None:
        chat, screen, data = self._chat, self._screen, self._visit.data
        if text and name not in _WITH_TEXT:
            raise InvalidInput(f"/{name} takes no text after it.")
        match name:
            case "stop":
                if all(log.closed for log in await chat.runs()):
                    screen.notice("Nothing is running. Ctrl-D leaves.")
                await chat.stop()
            case "pause":
                for run in await self._open_runs():
                    await run.pause()
                screen.notice("Pausing at the next turn. /resume goes on.")
            case "resume":
                for run in await self._open_runs():
                    await run.resume()
            case "takeover":
                await chat.take_over(author())
                root = folders_of(data, chat.workspace, chat.id).root
                where = f"in {root}" if self._visit.files_are_here else "on the server's machine."
                screen.notice(f"The files are {where}")
                screen.notice("They are yours once the runs have paused. /handback ends this.")
            case "handback":
                await chat.hand_back(text)
            case "retry":
                logs = [log for log in await chat.runs() if log.spawned_by_run_id is None]
                if not logs:
                    raise InvalidInput("Nothing has run yet.")
                await (await self._sitting.workspace.run(logs[-1].id)).retry()
            case "mode":
                if text:
                    mode: Mode = text.lower()  # type: ignore[assignment]
                    check_mode(mode)
                    await chat.set_mode(mode)
                screen.notice(f"The mode is {(await chat.info()).mode}.")
            case "diff":
                if not self._visit.files_are_here:
                    raise InvalidInput("The files are on the server's machine: run `diff` there.")
                print_patches(screen, await work_of(data, await chat.info()).diff())
            case _:
                for control, meaning in CONTROLS.items():
                    screen.line(f"/{control:<10}{meaning}", "  ")
                screen.line(_OTHERS, "  ")

    async def _open_runs(self) -> list[Run]:
        logs = [log for log in await self._chat.runs() if not (log.closed or log.spawned_by_run_id)]
        if not logs:
            raise InvalidInput("Nothing is running.")
        return [await self._sitting.workspace.run(log.id) for log in logs]
