"""One workspace's agents, conversations and runs."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, get_args

from msgspec.structs import replace

from callboard.actors.conversation import Amend, Recover
from callboard.actors.conversations import Create, Reconsider
from callboard.actors.mcp_servers import Retire
from callboard.actors.requests import Decide
from callboard.chat import Chat
from callboard.domain.agent import DEFAULT_WORKSPACE, Agent, check_rules, workspace_id
from callboard.domain.approval import Answer, Approval
from callboard.domain.conversation import ConversationInfo
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import check_list, check_name, check_range
from callboard.domain.modes import Mode, check_mode
from callboard.domain.policy import Rule
from callboard.domain.repo import Repo
from callboard.domain.runlog import AgentRunLog
from callboard.isolation.site import check_repos
from callboard.link import Link
from callboard.run import Run, typed
from callboard.store.batch import Batch
from callboard.store.catalog import Catalog
from callboard.store.keys import WORKSPACES, digest
from callboard.work.budgets import Budgets
from callboard.work.followups import FollowUps
from callboard.work.pipelines import Pipelines
from callboard.work.proposals import Proposals
from callboard.work.settling import erase_work, heard
from callboard.work.subscriptions import DeadLetters
from callboard.work.tickets import Tickets


class Workspace(Tickets, Pipelines, FollowUps, Proposals, Budgets, DeadLetters):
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
        mode: Mode | None = None,
        members: Sequence[str] | None = None,
    ) -> Chat:
        """Get the conversation with this name, or create it.

        `agent` may be left out if the conversation exists, or if the workspace has only one.
        With `members`, only those agents and `agent` can be mentioned, and each knows the rest.
        A `mode` or `members` that is given is also set on a conversation that exists.
        """
        check_name("conversation's name", name)
        stage = self._stage
        wanted = await stage.site.blocking(partial(check_repos, repos)) if repos else ()
        if mode is not None:
            check_mode(mode)
        others = [] if members is None else check_list("members", members)
        for each in others if agent is None else (agent, *others):
            check_name("agent's name", each)
            stage.role(self.name, each)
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
                mode=mode or "chat",
                members=_members(agent, members),
            )
            shelf = await self._link.ask(Create(self._catalog, info))
        elif not stage.recovers(shelf.id):
            await self._link.deliver(shelf, Recover())
        if agent is None or wanted or mode or members is not None:
            info = shelf.info()
            agent = agent or info.agent
            if wanted and wanted != info.repos:
                had = ", ".join(repo.path for repo in info.repos) or "none"
                raise InvalidInput(
                    f"The conversation {name!r} has other repos ({had}). Use a new name for these."
                )
            changes: dict[str, Any] = {"mode": mode, "members": _members(agent, members)}
            changes = {k: new for k, new in changes.items() if new and new != getattr(info, k)}
            if changes:
                await self._link.deliver(shelf, Amend(lambda info: replace(info, **changes)))
        return Chat(self._link, shelf, name, agent)

    async def conversations(
        self, *, before: str | None = None, limit: int = 100
    ) -> list[ConversationInfo]:
        """Newest first. For the next page, give the last one's `id` as `before`."""
        check_range("limit", limit, 1, 1e6)
        return list(islice(self._catalog.conversations(before), limit))

    async def run(self, run_id: str) -> Run:
        shelf = self._catalog.shelf_of_run(run_id)
        if not self._stage.recovers(shelf.id):
            await self._link.deliver(shelf, Recover())
        return Run(self._link, shelf, run_id)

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
        stage.check_policy(role.agent)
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

    async def set_rules(self, rules: Sequence[Rule]) -> None:
        """Replace the workspace's stored guardrail rules. Those given at `open` hold too."""
        batch = Batch()
        batch.put(self._catalog.keys.rules, check_rules(rules))
        await self._stage.store.submit(batch)
        self._stage.oversight.forget_rules(self.name)

    async def approvals(self) -> list[Approval]:
        """The questions that wait for an answer, soonest to expire first."""
        return sorted(self._catalog.approvals(), key=lambda approval: approval.expires_at)

    async def approve(self, approval_id: str, answer: Answer = "once") -> None:
        """Answer a pending approval with `once`, `always` or `deny`."""
        if answer not in get_args(Answer):
            raise InvalidInput(f"The answer is once, always or deny, not {answer!r:.40}.")
        if (found := self._catalog.approval(digest(approval_id))) is None:
            raise NotFound(f"No approval {approval_id!r:.60} is pending.")
        await self._link.deliver(found[0], Decide(approval_id, answer))

    async def delete(self, *, force: bool = False) -> None:
        """Erase its conversations, work, stored agents, rules and worktrees. Spend totals stay."""
        stage = self._stage
        await heard(stage)
        with stage.office.holding_back(self.name):
            while page := await self.conversations():
                await self._delete_conversations([info.name for info in page], force)
            await heard(stage)
            await erase_work(stage, self.name)
        for stored in self._catalog.agents():
            await self.remove_agent(stored.name)
        await self.set_rules(())
        await self._stage.mcp.ask(Retire(self.name), None)
        await self._stage.site.reclaim_workspace(str(workspace_id(self.name)), force)

    def _only_agent(self, conversation: str) -> str:
        names = self._stage.roster.names(self._stage.store, self.name)
        if len(names) != 1:
            raise InvalidInput(
                f"There is no conversation {conversation!r} yet. To create it, name its agent."
            )
        return names[0]


def _members(agent: str, others: Sequence[str] | None) -> tuple[str, ...]:
    return () if others is None else tuple(dict.fromkeys((agent, *others)))
