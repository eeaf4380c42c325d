"""One command's dealings with one conversation, all worked out before a runtime is opened."""

import re
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from callboard.chat import Chat
from callboard.cli.casting import Cast, cast, check_model
from callboard.cli.console import Console
from callboard.cli.opening import Job, perform
from callboard.cli.options import command_line
from callboard.cli.reading import Mark, folders_of, mark_of, reading
from callboard.cli.setup import Leave, Setup, save_setup, saved_setup
from callboard.cli.setup_options import Topic
from callboard.cli.sitting import REFUSALS
from callboard.domain.agent import StoredAgent
from callboard.domain.conversation import ConversationInfo
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import check_name
from callboard.domain.modes import Mode
from callboard.domain.repo import Repo
from callboard.domain.rule import Rule
from callboard.isolation.repos import check_repos
from callboard.runtime import Runtime
from callboard.store.catalog import Catalog
from callboard.store.directory import store_path


@dataclass(frozen=True)
class Visit:
    """`info` is None for a conversation that does not exist yet. `rules` are the stored ones."""

    data: Path
    workspace: str
    name: str
    info: ConversationInfo | None
    mark: Mark
    mode: Mode | None
    repos: tuple[Repo, ...]
    rules: tuple[Rule, ...]
    cast: Cast
    leave: Leave

    @classmethod
    def plan(cls, data: Path, workspace: str, topic: Topic, setup: Setup, leave: Leave) -> Self:
        """Changes nothing."""
        name = f"run-{secrets.token_hex(4)}" if topic.conversation is None else topic.conversation
        check_name("conversation's name", name)
        info, mark = None, Mark()
        agents: list[StoredAgent] = []
        rules: tuple[Rule, ...] = ()
        if store_path(data).exists():
            with reading(data) as store:
                catalog = Catalog(store, workspace)
                agents, rules = catalog.agents(), catalog.rules()
                if shelf := catalog.named(name):
                    info, mark = shelf.info(), mark_of(shelf)
        if info is not None:
            earlier = saved_setup(folders_of(data, workspace, info.id))
            setup = setup.over(earlier or Setup(agent=info.agent))
        chosen = cast(setup.or_file_here(), leave, workspace, agents)
        repos = _repos(topic, chosen.repos) if info is None or topic.repos or topic.pr else ()
        return cls(data, workspace, name, info, mark, topic.mode, repos, rules, chosen, leave)

    def perform(self, job: Job, as_json: bool) -> int:
        check_model(self.cast, self.data)
        unattended = self.leave.unattended
        return perform(job, self.data, as_json=as_json, unattended=unattended, **self.cast.options)

    async def chat(self, runtime: Runtime) -> Chat:
        return await runtime.workspace(self.workspace).conversation(
            self.name, agent=self.cast.agent.name, repos=self.repos, mode=self.mode
        )

    @asynccontextmanager
    async def begin(self, runtime: Runtime, console: Console) -> AsyncIterator[Chat]:
        """If the block is refused, a new conversation is gone again, and an old one as it was."""
        chat = await self.chat(runtime)
        folders = folders_of(self.data, self.workspace, chat.id)
        earlier = saved_setup(folders)
        save_setup(folders, self.cast.setup)
        try:
            yield chat
        except REFUSALS:
            if self.info is not None:
                save_setup(folders, earlier or Setup(agent=self.info.agent))
                await chat.set_mode(self.info.mode)
            elif not await chat.messages(limit=1):
                await chat.delete(force=True)
            raise
        config = self.cast.setup.config
        await console.say(await runtime.describe() + (f"; config: {config}" if config else ""))

    async def attend(self, runtime: Runtime, console: Console, chat: Chat) -> bool:
        steer = "" if console.unattended else " Type a line to steer; Ctrl-C stops."
        await console.say(f"Conversation {self.name}.{steer}")
        succeeded = await console.attend(runtime.workspace(self.workspace), chat, self.mark)
        await self.take_leave(console, chat)
        return succeeded

    async def take_leave(self, console: Console, chat: Chat) -> None:
        """Say where the work is."""
        root = folders_of(self.data, self.workspace, chat.id).root
        if root.exists() and any(root.iterdir()):
            await console.say(f"The agent's files are in {root}")
        for log in console.follower.last_logs()[-1:] if console.follower else ():
            await console.say(f"To see it again: {self.command('show', log.id)}")
        if (await chat.info()).repos:
            await console.say(f"To see the changes: {self.command('diff', self.name)}")
            await console.say(f"To get them: {self.command('export-branch', self.name)}")

    def command(self, command: str, *arguments: str) -> str:
        return command_line(command, self.data, *arguments, workspace=self.workspace)


def _repos(topic: Topic, declared: Sequence[Repo]) -> tuple[Repo, ...]:
    """A declared repo keeps its settings, whether it is picked by its name or by its path."""
    known = check_repos(declared)
    picked = []
    for text in topic.repos:
        repo = next((each for each in known if each.name == text), None) or check_repos(text)[0]
        picked.append(
            repo if repo in known else next((k for k in known if k.path == repo.path), repo)
        )
    repos = check_repos(picked or known)
    if topic.pr is None:
        return repos
    found = re.fullmatch(r"(?:(.*)#)?([0-9]{1,9})", topic.pr)
    pinned = [repo for repo in repos if found and found[1] in (None, "", repo.name)]
    if found is None or len(pinned) != 1:
        raise InvalidInput("--pr takes a number, with one --repo. With several, write REPO#N.")
    return tuple(replace(r, pr=int(found[2]), ref=None) if r in pinned else r for r in repos)
