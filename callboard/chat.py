"""A caller's handle on one conversation."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from callboard.actors.conversation import Erase, Recover, Send, StopRuns
from callboard.domain.agent import workspace_id
from callboard.domain.attachments import Attachment
from callboard.domain.conversation import ConversationInfo, Message, draft
from callboard.domain.errors import InvalidInput
from callboard.domain.events import Event
from callboard.domain.limits import check_range
from callboard.domain.runlog import AgentRunLog
from callboard.feed import Feed
from callboard.link import Link
from callboard.run import Run, typed
from callboard.store.feeds import ConversationFeed
from callboard.store.shelf import Shelf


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
    ) -> Run:
        """Store a message, and return the run that will hear it: the live one, or a new one.

        Sending again with the same `key` stores nothing and returns the same run.
        `max_cost_cents` caps a run that this message starts.
        """
        checked = draft(text, author, key, metadata, attachments, max_cost_cents)
        role, model = self._link.stage.cast(self.workspace, self.agent)
        capped = max_cost_cents is not None or role.agent.max_cost_cents is not None
        if capped and isinstance(role.agent.model, str) and not model.priced:
            raise InvalidInput(
                f"A cost cap needs a price, and none is known for {model.name}. "
                "Give the agent one with price=Price(input=..., output=...)."
            )
        message = Send(self.agent, checked)
        run_id = await self._link.deliver(self._shelf, message, repeatable=key is not None)
        return Run(self._link, self._shelf, run_id)

    def events(self, *, replay: bool = False) -> Feed[Event | Message]:
        """Each new message, and the events of each live and later run. It never ends.

        With `replay`, it starts from the conversation's first message.
        """
        return Feed(ConversationFeed(self._shelf, replay=replay).batches())

    async def stop(self) -> None:
        """Stop every live run. The conversation stays usable."""
        await self._link.deliver(self._shelf, StopRuns())

    async def idle(self) -> None:
        """Wait until nothing is live, queued or recovering."""
        await self._link.deliver(self._shelf, Recover())
        while self._shelf.open_run_ids():
            await self._shelf.store.bells.wait(self._shelf.keys.open_runs)

    async def info(self) -> ConversationInfo:
        return self._shelf.info()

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

    def __repr__(self) -> str:
        return f"<Chat {self.name!r}>"
