"""A visit to a conversation on a server, whose agents, rules and sandbox are its own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from callboard.chat import Chat
from callboard.cli import coder
from callboard.cli.casting import NO_MODEL, from_file
from callboard.cli.console import Console
from callboard.cli.opening import Job, perform
from callboard.cli.reading import Mark, folders_of
from callboard.cli.repos import named, pinned, repos_of, surprises
from callboard.cli.served import Served
from callboard.cli.setup import Setup, saved_setup
from callboard.cli.setup_options import Topic
from callboard.cli.visit import Visit
from callboard.config.loading import Config
from callboard.domain.errors import InvalidInput
from callboard.remote.errors import Forbidden
from callboard.remote.tokens import Role
from callboard.runtime import Runtime


@dataclass(kw_only=True)
class ServedVisit(Visit):
    """`agent` is None for the conversation's own. `cap_cents` goes with each message."""

    server: Served
    agent: str | None
    cap_cents: float | None
    role: Role = "viewer"

    @classmethod
    def plan(cls, server: Served, topic: Topic, setup: Setup, **visit: Any) -> "ServedVisit":
        from callboard.remote.handles import RemoteRuntime, info_if_there

        server.refuse_options(setup, visit["leave"], but=("max_cost_cents",))
        self = cls(**visit, server=server, agent=setup.agent, cap_cents=setup.max_cost_cents)

        async def look(runtime: RemoteRuntime) -> list[str]:
            self.role = (await runtime.tokens.whoami()).role
            workspace = runtime.workspace(self.workspace)
            self.info = await info_if_there(workspace, self.name)
            if self.info is not None:
                logs = await (await workspace.conversation(self.name)).runs()
                live = {log.id: 0 for log in logs if not log.closed}
                self.mark = Mark(max((log.id for log in logs), default=""), live, bool(live))
            return await workspace.agents()

        agents = server.call(look)
        if self.leave.unattended:
            self.need_operator("--unattended denies questions, which")
        if self.cap_cents is not None and self.mark.busy:
            raise InvalidInput("--max-cost cannot cap the run that is already under way there.")
        if self.info is not None and server.here:
            self._take_over(saved_setup(folders_of(self.data, self.workspace, self.info.id)))
        config = Config({})
        if server.here and (self.info is None or topic.repos or topic.pr):
            # Repos belong to a conversation, so they come from here and not from the server.
            setup = replace(setup.or_file_here(), default_model=NO_MODEL)
            config = from_file(setup) if setup.config else config
            if setup.config:
                self.notes.append(f"Of {setup.config}, only the repos are read.")
            self.repos = repos_of(topic, config.repos)
            self.notes += [] if self.repos else surprises((), None)
        elif not server.here:
            given = [replace(r, path=server.path(r.path)) for r in map(named, topic.repos)]
            self.repos = pinned(tuple(given), topic.pr)
        if self.info is None and self.agent is None:
            declared = [agent.name for agent in config.options.get("agents", ())]
            self.agent = self._usual(declared, agents)
        elif self.agent is not None and self.agent not in agents:
            raise InvalidInput(f"The server has no agent {self.agent!r:.80}. {_listed(agents)}")
        return self

    def perform(self, job: Job, as_json: bool) -> int:
        unattended = self.leave.unattended
        return perform(job, self.data, as_json=as_json, unattended=unattended, server=self.server)

    async def chat(self, runtime: Runtime) -> Chat:
        return await runtime.workspace(self.workspace).conversation(
            self.name, agent=self.agent, repos=self.repos, mode=self.mode
        )

    @asynccontextmanager
    async def begin(self, runtime: Runtime, console: Console) -> AsyncIterator[Chat]:
        console.cap_cents = self.cap_cents
        console.as_owner = self.role == "owner"
        async with self._undone_if_refused(chat := await self.chat(runtime)):
            yield chat
        await console.say(f"On the server at {self.server.url}, with its agent {chat.agent}.")
        for note in self.notes:
            await console.say(note)

    def need_operator(self, what: str) -> None:
        if self.role not in ("operator", "owner"):
            raise Forbidden(f"{what} needs the role operator, and this token's is {self.role}.")

    @property
    def files_are_here(self) -> bool:
        return self.server.here

    def _take_over(self, earlier: Setup | None) -> None:
        """Keep what can be kept of a setup from before there was a server."""
        if earlier is not None:
            self.agent = self.agent or earlier.agent
            if self.agent == earlier.agent:
                lost = earlier.overrides()
                cap = lost.pop("max_cost_cents", None)
                if self.cap_cents is None and cap is not None:
                    self.cap_cents = earlier.max_cost_cents
                if flags := ", ".join(f"--{name.replace('_', '-')}" for name in lost):
                    self.notes.append(f"That replaces this conversation's earlier {flags}.")

    def _usual(self, declared: list[str], agents: list[str]) -> str:
        wanted = (*declared, coder.NAME, *(agents if len(agents) == 1 else ()))
        if (name := next((each for each in wanted if each in agents), None)) is None:
            raise InvalidInput(f"Name one of the server's agents with --agent. {_listed(agents)}")
        return name


def _listed(agents: list[str]) -> str:
    if agents:
        return f"It has {', '.join(agents)}."
    return "It has none in this workspace: start it with --app, or a callboard.toml with agents."
