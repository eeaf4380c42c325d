"""One command's dealings with one conversation, all worked out before a runtime is opened."""

import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import trio

from callboard.actors.conversation import PauseRuns
from callboard.chat import Chat
from callboard.cli.casting import Cast, cast, check_model
from callboard.cli.console import Console
from callboard.cli.opening import Job, perform
from callboard.cli.options import command_line, leave_given
from callboard.cli.reading import Mark, folders_of, mark_of, reading
from callboard.cli.repos import repos_of, surprises
from callboard.cli.setup import Leave, Setup, save_setup, saved_setup
from callboard.cli.setup_options import Topic
from callboard.cli.sitting import REFUSALS
from callboard.domain.agent import StoredAgent
from callboard.domain.conversation import ConversationInfo
from callboard.domain.dispatch import RunRecord
from callboard.domain.modes import Mode
from callboard.domain.repo import Repo
from callboard.domain.rule import Rule
from callboard.remote.errors import Forbidden
from callboard.runtime import Runtime
from callboard.store.catalog import Catalog
from callboard.store.directory import store_path


@dataclass(kw_only=True)
class Visit(ABC):
    """`info` is None for a conversation that does not exist yet."""

    data: Path
    workspace: str
    name: str
    mode: Mode | None
    leave: Leave
    info: ConversationInfo | None = None
    mark: Mark = field(default_factory=Mark)
    repos: tuple[Repo, ...] = ()
    notes: list[str] = field(default_factory=list)

    @abstractmethod
    def perform(self, job: Job, as_json: bool) -> int: ...

    @abstractmethod
    async def chat(self, runtime: Runtime) -> Chat: ...

    @abstractmethod
    def begin(self, runtime: Runtime, console: Console) -> AbstractAsyncContextManager[Chat]:
        """If the block is refused, a new conversation is gone again, and an old one as it was."""

    @property
    def files_are_here(self) -> bool:
        return True

    @asynccontextmanager
    async def _undone_if_refused(self, chat: Chat) -> AsyncIterator[None]:
        try:
            yield
        except REFUSALS:
            with suppress(Forbidden):  # A token may be allowed to begin what it cannot undo.
                if self.info is not None:
                    await chat.set_mode(self.info.mode)
                elif not await chat.messages(limit=1):
                    await chat.delete(force=True)
            raise

    async def attend(self, runtime: Runtime, console: Console, chat: Chat) -> bool:
        steer = "" if console.unattended else " Type a line to steer; Ctrl-C stops."
        await console.say(f"Conversation {self.name}.{steer}")
        succeeded = await console.attend(runtime.workspace(self.workspace), chat, self.mark)
        await self.take_leave(console, chat)
        if (goal := await chat.goal()) is not None and goal.status == "paused":
            again = (f"/{goal.terms.kind} resume", "--conversation", self.name, *leave_given())
            await console.say(f"To go on: {self.command('run', *again)}")
        return succeeded

    async def take_leave(self, console: Console, chat: Chat) -> None:
        """Say where the work is."""
        if not self.files_are_here:
            await console.say(f"To see it again: {self.command('tail', self.name)}")
            return
        root = folders_of(self.data, self.workspace, chat.id).root
        if has_files := root.exists() and any(root.iterdir()):
            await console.say(f"The agent's files are in {root}")
        for log in console.follower.last_logs()[-1:] if console.follower else ():
            await console.say(f"To see it again: {self.command('show', log.id)}")
        if has_files and (await chat.info()).repos:
            await console.say(f"To see the changes: {self.command('diff', self.name)}")
            await console.say(f"To get them: {self.command('export-branch', self.name)}")

    def command(self, command: str, *arguments: str) -> str:
        return command_line(command, self.data, *arguments, workspace=self.workspace)


@dataclass(kw_only=True)
class OwnVisit(Visit):
    """In a runtime of this command's own. `rules` are the stored ones."""

    rules: tuple[Rule, ...]
    cast: Cast

    @classmethod
    def plan(cls, topic: Topic, setup: Setup, **visit: Any) -> Self:
        data, workspace = visit["data"], visit["workspace"]
        info, mark = None, Mark()
        agents: list[StoredAgent] = []
        rules: tuple[Rule, ...] = ()
        if store_path(data).exists():
            with reading(data) as store:
                catalog = Catalog(store, workspace)
                agents, rules = catalog.agents(), catalog.rules()
                if shelf := catalog.named(visit["name"]):
                    info, mark = shelf.info(), mark_of(shelf)
        if info is not None:
            earlier = saved_setup(folders_of(data, workspace, info.id))
            setup = setup.over(earlier or Setup(agent=info.agent))
        chosen = cast(setup.or_file_here(), visit["leave"], workspace, agents)
        repos = repos_of(topic, chosen.repos) if info is None or topic.repos or topic.pr else ()
        notes = surprises(repos, chosen.setup.config) if info is None else []
        return cls(
            **visit, info=info, mark=mark, repos=repos, notes=notes, rules=rules, cast=chosen
        )

    def perform(self, job: Job, as_json: bool) -> int:
        check_model(self.cast, self.data)
        logging.getLogger("callboard.skills").setLevel(logging.ERROR)  # Each run names the faults.
        unattended = self.leave.unattended
        return perform(job, self.data, as_json=as_json, unattended=unattended, **self.cast.options)

    async def chat(self, runtime: Runtime) -> Chat:
        return await runtime.workspace(self.workspace).conversation(
            self.name, agent=self.cast.agent.name, repos=self.repos, mode=self.mode
        )

    @asynccontextmanager
    async def begin(self, runtime: Runtime, console: Console) -> AsyncIterator[Chat]:
        async with (
            self._held_back(runtime),
            self._undone_if_refused(chat := await self.chat(runtime)),
        ):
            folders = folders_of(self.data, self.workspace, chat.id)
            earlier = saved_setup(folders)
            save_setup(folders, self.cast.setup)
            try:
                yield chat
            except REFUSALS:
                if self.info is not None:
                    save_setup(folders, earlier or Setup(agent=self.info.agent))
                raise
        config = self.cast.setup.config
        await console.say(await runtime.describe() + (f"; config: {config}" if config else ""))
        for note in self.notes:
            await console.say(note)

    @asynccontextmanager
    async def _held_back(self, runtime: Runtime) -> AsyncIterator[None]:
        """Any use of a conversation recovers its runs, which must not act before a new message."""
        if self.info is None or not self.mark.open_runs:
            yield
            return
        shelf = Catalog(runtime._stage.store, self.workspace).shelf(self.info.id)
        records = map(shelf.run, shelf.open_run_ids())
        chains = {r.chain_id for r in records if r.log.adapter == "harness" and not r.paused}

        def chosen(record: RunRecord) -> bool:
            return record.chain_id in chains and not record.depth

        try:
            await runtime._link.deliver(shelf, PauseRuns(chosen, True))
            yield
        finally:
            with trio.CancelScope(shield=True):
                await runtime._link.deliver(shelf, PauseRuns(chosen, False))
