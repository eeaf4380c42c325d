"""A caller's handle on one conversation."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, get_args

from msgspec.structs import replace

from callboard.actors.conversation import Amend, Erase, HandBack, Recover, StopRuns
from callboard.domain.action import action_of
from callboard.domain.agent import check_rules, workspace_id
from callboard.domain.attachments import Attachment
from callboard.domain.conversation import ConversationInfo, Message, Takeover, draft
from callboard.domain.effects import Effect
from callboard.domain.errors import InvalidInput
from callboard.domain.events import Event
from callboard.domain.goal import Control, Goal
from callboard.domain.limits import check_name, check_range
from callboard.domain.modes import Mode, check_mode
from callboard.domain.policy import Rule, Verdict
from callboard.domain.prompt import Section
from callboard.domain.runlog import AgentRunLog
from callboard.feed import Feed
from callboard.goals import control_goal, latest_goal
from callboard.holds import Held, held
from callboard.link import Link
from callboard.preview import preview
from callboard.run import Run, typed
from callboard.sending import send
from callboard.store.feeds import ConversationFeed
from callboard.store.shelf import Shelf
from callboard.work.settling import conversation_settled

if TYPE_CHECKING:
    from callboard.isolation.work import Work


class Chat:
    """Messages sent through this handle go to `agent`."""

    __slots__ = ("_link", "_shelf", "agent", "id", "name", "workspace")

    def __init__(self, link: Link, shelf: Shelf, name: str, agent: str) -> None:
        self._link = link
        self._shelf = shelf
        self.id = shelf.id
        self.workspace = shelf.keys.workspace.name
        self.name = name
        self.agent = agent

    async def send(
        self,
        text: str,
        *,
        author: str | None = None,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        attachments: Sequence[Attachment] = (),
        max_cost_cents: float | None = None,
        commands: bool = True,
        owner: bool = False,
    ) -> Run:
        """Store a message, and return the run that will hear it: the live one, or a new one.

        Sending again with the same `key` stores nothing and returns the same run.
        `max_cost_cents` caps a run that this message starts. With `commands` off, every slash and
        mention is plain text. `owner` says that the author owns the server and its forge token.
        """
        checked = draft(text, author, key, metadata, attachments, max_cost_cents)
        if owner or not commands:
            checked = replace(checked, owner=bool(owner), plain=not commands)
        return await send(self._link, self._shelf, self.agent, checked)

    def events(self, *, replay: bool = False, after: str | None = None) -> Feed[Event | Message]:
        """Each new message, and the events of each live and later run. It never ends.

        With `replay`, it starts from the conversation's first message. With `after`, it goes on
        from that cursor: what `cursor` returned, or the `cursor` of one of the feed's `batches`.
        """
        feed = ConversationFeed(self._shelf, replay=replay)
        if after is not None:
            feed.seek(after)
        return Feed(feed)

    async def cursor(self) -> str:
        """The place where `events` would start now."""
        return ConversationFeed(self._shelf, replay=False).cursor

    async def stop(self) -> None:
        """Stop every live run, and pause the goal. The conversation stays usable."""
        if (goal := self._shelf.latest_goal()) is not None and goal.status == "active":
            with suppress(InvalidInput):  # It has just ended.
                await control_goal(self._link, self._shelf, "pause")
        await self._link.deliver(self._shelf, StopRuns(lambda run: not run.depth))

    async def idle(self) -> None:
        """Wait until nothing is live, queued, recovering or owed, and no goal is active."""
        await self._link.deliver(self._shelf, Recover())
        await conversation_settled(self._link.stage, self._shelf, self.name)

    async def held(self) -> Held:
        """If no open run can start, each of them with what it waits for."""
        return held(self._link.stage, self._shelf)

    async def info(self) -> ConversationInfo:
        return self._shelf.info()

    async def set_mode(self, mode: Mode) -> None:
        """A live run changes over at its next turn boundary."""
        check_mode(mode)
        await self._link.deliver(self._shelf, Amend(lambda info: replace(info, mode=mode)))

    async def set_rules(self, rules: Sequence[Rule]) -> None:
        """Replace the conversation's own guardrail rules, those from `always` answers included."""
        checked = check_rules(rules)
        await self._link.deliver(
            self._shelf, Amend(lambda info: replace(info, rules=checked, granted=()))
        )

    async def explain(
        self, command: str | None = None, *, effects: Sequence[Effect] = ()
    ) -> Verdict:
        """What the guardrails would say here to a shell line, or to a call with these effects."""
        stage, info = self._link.stage, self._shelf.info()
        action = action_of(command, effects)
        return await stage.judge(info, stage.role(self.workspace, self.agent), info.mode, action)

    async def prompt(self, text: str = "") -> list[Section]:
        """The sections that the agent would be sent if this message woke it now."""
        return await preview(self._link.stage, self._shelf, self._shelf.info(), self.agent, text)

    async def take_over(self, by: str | None = None) -> None:
        """Pause every run at its next turn boundary, and hold new ones back, until `hand_back`."""
        if by is not None:
            check_name("author", by)
        takeover = Takeover(by, self._link.stage.now(), await self._work().snapshot())
        change = Amend(lambda info: replace(info, takeover=info.takeover or takeover))
        await self._link.deliver(self._shelf, change)

    async def hand_back(self, note: str = "") -> None:
        """End the takeover. The agents hear the note, and what changed in the worktree."""
        if (takeover := self._shelf.info().takeover) is None:
            raise InvalidInput("Nobody has taken this conversation over.")
        changes = self._link.stage.site.redact(await self._work().changes_since(takeover.snapshot))
        text = "I took over for a while, and now hand the work back. " + (
            f"Since I took over, these files changed:\n{changes}" if changes else "No file changed."
        )
        await self._link.deliver(
            self._shelf, HandBack(draft(f"{text}\n\n{note}".strip(), takeover.by))
        )

    async def goal(self) -> Goal | None:
        """The latest `/goal` or `/loop`. Its spend is that of the segments that have ended."""
        return await latest_goal(self._link, self._shelf)

    async def control_goal(self, control: Control) -> Goal:
        """`pause`, `resume` or `cancel` the goal. Pausing and cancelling stop its live segment."""
        if control not in get_args(Control):
            raise InvalidInput(f"A goal takes pause, resume or cancel, not {control!r:.40}.")
        return await control_goal(self._link, self._shelf, control)

    async def runs(self) -> list[AgentRunLog]:
        """Oldest first."""
        return [typed(self._link, self._shelf.log(record)) for record in self._shelf.runs()]

    async def messages(self, *, before: int | None = None, limit: int = 1000) -> list[Message]:
        """The newest `limit` messages with a `seq` below `before`, oldest first."""
        check_range("limit", limit, 1, 1e6)
        check_range("before", before or 0, 0, 2**47)
        return list(islice(self._shelf.messages(0, before, reverse=True), limit))[::-1]

    async def delete(self, *, force: bool = False) -> None:
        """Stop its runs, and erase its content and its worktrees. Unpushed work needs `force`."""
        site, workspace = self._link.stage.site, str(workspace_id(self.workspace))
        while True:
            await self.stop()
            await site.reclaim(workspace, self.id, force)
            if await self._link.deliver(self._shelf, Erase(), repeatable=False):
                break
        await site.reclaim(workspace, self.id, True)  # A run may have slipped in between.

    def _work(self) -> "Work":
        return self._link.stage.site.work(str(workspace_id(self.workspace)), self.id)

    def __repr__(self) -> str:
        return f"<Chat {self.name!r}>"
