"""One workspace's agents, conversations and runs."""

import os
import re
from collections.abc import Sequence
from functools import partial
from itertools import islice

from msgspec.structs import replace

from callboard.actors.budget import BudgetKeeper
from callboard.actors.conversation import Recover
from callboard.actors.conversations import Create, Reconsider
from callboard.chat import Chat
from callboard.domain.agent import DEFAULT_WORKSPACE, Agent
from callboard.domain.budget import Budget, month_of, standing
from callboard.domain.conversation import ConversationInfo
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import check_name, check_range
from callboard.domain.repo import Repo
from callboard.domain.runlog import AgentRunLog
from callboard.isolation.site import check_repos
from callboard.link import Link
from callboard.run import Run, typed
from callboard.store.batch import Batch
from callboard.store.catalog import Catalog
from callboard.store.keys import WORKSPACES, digest


class Workspace:
    """Nothing of another workspace can be read or changed through this."""

    def __init__(self, link: Link, name: str) -> None:
        check_name("workspace's name", name)
        self._link = link
        self._stage = link.stage
        self._catalog = Catalog(link.stage.store, name)
        self.name = name

    async def conversation(
        self,
        name: str,
        *,
        agent: str | None = None,
        repos: Sequence[Repo | str | os.PathLike[str]] = (),
    ) -> Chat:
        """Get the conversation with this name, or create it.

        `agent` may be left out if the conversation exists, or if the workspace has only one.
        """
        check_name("conversation's name", name)
        stage = self._stage
        wanted = await stage.site.blocking(partial(check_repos, repos)) if repos else ()
        if agent is not None:
            stage.role(self.name, agent)
        shelf = self._catalog.named(name)
        if shelf is None:
            agent = agent or self._only_agent(name)
            info = ConversationInfo(
                id="",
                workspace=self.name,
                name=name,
                agent=agent,
                created_at=stage.now(),
                repos=wanted,
            )
            shelf = await self._link.ask(Create(self._catalog, info))
        elif shelf.open_run_ids():
            await self._link.deliver(shelf, Recover())
        if agent is None or wanted:
            info = shelf.info()
            agent = agent or info.agent
            if wanted and wanted != info.repos:
                had = ", ".join(repo.path for repo in info.repos) or "none"
                raise InvalidInput(
                    f"The conversation {name!r} has other repos ({had}). Use a new name for these."
                )
        return Chat(self._link, shelf, name, agent)

    async def conversations(
        self, *, before: str | None = None, limit: int = 100
    ) -> list[ConversationInfo]:
        """Newest first. For the next page, give the last one's `id` as `before`."""
        check_range("limit", limit, 1, 1e6)
        return list(islice(self._catalog.conversations(before), limit))

    async def run(self, run_id: str) -> Run:
        return Run(self._link, self._catalog.shelf_of_run(run_id), run_id)

    async def runs(
        self, *, agent: str | None = None, before: str | None = None, limit: int = 100
    ) -> list[AgentRunLog]:
        """Newest first. For the next page, give the last one's `id` as `before`."""
        check_range("limit", limit, 1, 1e6)
        return [typed(self._link, log) for log in islice(self._catalog.logs(agent, before), limit)]

    async def agents(self) -> list[str]:
        """The names of the declared and the stored agents."""
        return self._stage.roster.names(self._stage.store, self.name)

    async def put_agent(self, agent: Agent) -> None:
        """Store an agent, or replace it for the runs that start from now on.

        Its tools, and its model if that is an object, must have been registered at `open`.
        """
        if agent.workspace not in (self.name, DEFAULT_WORKSPACE):
            raise InvalidInput(f"The agent is of workspace {agent.workspace!r}, not {self.name!r}.")
        stage, keys = self._stage, self._catalog.keys
        role = stage.roster.cast(replace(agent, workspace=self.name))
        batch = Batch()
        batch.put(keys.agents + digest(agent.name), stage.roster.storable(role))
        batch.put(WORKSPACES + keys.prefix, self.name)
        await stage.store.submit(batch)
        stage.roster.add(role)
        await self._link.ask(Reconsider())

    async def remove_agent(self, name: str) -> None:
        """Its live runs go on to their end. Its history and its spend stay."""
        if name not in await self.agents():
            raise NotFound(f"There is no agent {name!r:.80} in workspace {self.name!r}.")
        batch = Batch()
        batch.delete(self._catalog.keys.agents + digest(name))
        await self._stage.store.submit(batch)
        self._stage.roster.remove(self.name, name)

    async def budget(self, agent: str, month: str | None = None) -> Budget:
        """What the agent's closed runs cost in a month (`2031-04`, UTC), by default this one."""
        check_name("agent's name", agent)
        if month is not None and not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", month):
            raise InvalidInput(f"A month is written like 2031-04, not {month!r:.40}.")
        await BudgetKeeper.caught_up(self._stage.store)
        month = month or month_of(self._stage.now())
        cap_cents, _ = self._stage.budget_of(self.name, agent)
        return standing(agent, month, self._catalog.spend(agent, month), cap_cents)

    async def delete(self, *, force: bool = False) -> None:
        """Erase every conversation and stored agent of the workspace. Spend totals stay."""
        while page := await self.conversations():
            for info in page:
                chat = Chat(self._link, self._catalog.shelf(info.id), info.name, info.agent)
                await chat.delete(force=force)
        for stored in self._catalog.agents():
            await self.remove_agent(stored.name)

    def _only_agent(self, conversation: str) -> str:
        names = self._stage.roster.names(self._stage.store, self.name)
        if len(names) != 1:
            raise InvalidInput(
                f"There is no conversation {conversation!r} yet. To create it, name its agent."
            )
        return names[0]
