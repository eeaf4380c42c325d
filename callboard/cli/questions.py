"""Putting a conversation's approvals to the person at the terminal, one at a time."""

from contextlib import suppress
from typing import TYPE_CHECKING, Final

import msgspec

from callboard.cli.screen import Screen
from callboard.cli.text import exact, one_line
from callboard.domain.approval import Answer, Approval
from callboard.domain.errors import NotFound

if TYPE_CHECKING:
    from callboard.workspace import Workspace

_ANSWERS: Final[dict[str, Answer]] = {
    **dict.fromkeys(("y", "yes", "once"), "once"),
    **dict.fromkeys(("a", "always"), "always"),
    **dict.fromkeys(("n", "no", "deny"), "deny"),
}


def print_approval(screen: Screen, approval: Approval) -> None:
    """Nothing of the call is abridged or hidden."""
    call = approval.call
    what = call.name if call else ", ".join(approval.effects)
    screen.line(f"? {one_line(approval.agent)} asks for {one_line(what)}", fg="yellow", bold=True)
    if approval.detail:
        screen.line(exact(approval.detail), "  │ ", bold=True)
    arguments = call.arguments if call else {}
    for key, value in (arguments if isinstance(arguments, dict) else {"": arguments}).items():
        if not approval.detail or value != approval.detail:
            screen.line(exact(f"{key} = {msgspec.json.encode(value).decode()}"), "  · ")
    screen.line(one_line(approval.reason), "  ", fg="yellow")
    for rule in approval.remedy:
        screen.line(exact(f"Always adds to this conversation: {rule}"), "  ", dim=True)


class Questions:
    """An answer is only ever for the question that was printed last."""

    def __init__(self, screen: Screen, workspace: "Workspace", conversation: str) -> None:
        self._screen = screen
        self._workspace = workspace
        self._conversation = conversation
        self._asked: Approval | None = None
        self._announced: set[str] = set()

    async def pending(self) -> list[Approval]:
        approvals = await self._workspace.approvals()
        return [each for each in approvals if each.conversation == self._conversation]

    async def ask(self) -> None:
        """Print the next question, unless the last one is still open."""
        pending = await self.pending()
        if self._asked is None or self._asked.id not in [each.id for each in pending]:
            self._asked = next(iter(pending), None)
            if self._asked is not None:
                print_approval(self._screen, self._asked)
                self.remind()

    async def announce(self) -> None:
        """Where this command cannot take an answer, but another can."""
        for approval in await self.pending():
            if approval.id not in self._announced:
                self._announced.add(approval.id)
                print_approval(self._screen, approval)
                self._screen.notice(f"Waiting for `callboard approve {approval.id}`.")

    def remind(self) -> None:
        if self._asked is not None:
            always = "a always, " if self._asked.remedy else ""
            self._screen.line(f"Allow it? y once, {always}n deny", fg="yellow", bold=True)

    async def answer(self, line: str) -> bool:
        """Return whether the line was an answer."""
        answer = _ANSWERS.get(line.strip().lower())
        if self._asked is None or answer is None:
            return False
        if answer == "always" and not self._asked.remedy:
            self.remind()
        else:
            await self._settle(self._asked, answer)
            await self.ask()
        return True

    async def deny_all(self) -> None:
        for approval in await self.pending():
            await self._settle(approval, "deny")

    async def _settle(self, approval: Approval, answer: Answer) -> None:
        with suppress(NotFound):  # It has expired, or its run has ended.
            await self._workspace.approve(approval.id, answer)
