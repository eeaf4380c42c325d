"""Watching a conversation without a say in it: through a server, or in the store itself."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Final

import trio

from callboard.chat import Chat
from callboard.cli.following import Follower
from callboard.cli.options import command_line
from callboard.cli.questions import print_approval
from callboard.cli.reading import Mark, owner_of, reading
from callboard.cli.screen import Screen
from callboard.cli.served import Served
from callboard.domain.approval import Approval
from callboard.domain.conversation import ConversationInfo
from callboard.domain.errors import NotFound
from callboard.domain.runlog import AgentRunLog
from callboard.run import Run
from callboard.store.catalog import Catalog
from callboard.store.shelf import Shelf

POLL_S: Final = 0.1
OWNER_CHECK_S: Final = 1.0


@dataclass
class _View:
    chat: Chat
    run: Callable[[str], Awaitable[Run]]
    approvals: Callable[[], Awaitable[list[Approval]]]
    how_to_answer: Callable[[Approval], str]


def tail(
    server: Served | None, data: Path, info: ConversationInfo, *, follow: bool, as_json: bool
) -> int:
    async def watch() -> bool:
        opening = _in_store(data, info) if server is None else _on_server(server, data, info)
        async with opening as view:
            return await _watch(view, screen, follow)

    with Screen(as_json) as screen:
        code = 130
        try:
            code = 0 if trio.run(watch) else 1
        except* KeyboardInterrupt:
            screen.notice("No longer watching. The runs go on.")
        return code


async def _watch(view: _View, screen: Screen, follow: bool) -> bool:
    chat, asked, behind = view.chat, set[str](), False
    logs = await chat.runs()
    tops = [log for log in logs if not log.spawned_by_run_id]
    wanted = [log for log in logs if not log.closed] or tops[-1:]
    mark = Mark(max((log.id for log in logs), default=""), {log.id: 0 for log in wanted})
    follower = Follower(screen, view.run, chat, mark)

    async def shown(moved: bool) -> None:
        nonlocal behind
        found = await view.approvals() if moved or behind else []
        found = [each for each in found if each.conversation == chat.name and each.id not in asked]
        if not (behind := await follower.is_behind(found)):
            for each in found:
                asked.add(each.id)
                print_approval(screen, each)
                screen.notice(view.how_to_answer(each))
        await trio.to_thread.run_sync(screen.flush, abandon_on_cancel=True)

    screen.notice(f"Conversation {chat.name}. Ctrl-C leaves it working.")
    await shown(False)
    async with trio.open_nursery() as tasks:
        tasks.start_soon(follower.follow, shown)
        if follow:
            await trio.sleep_forever()
        await chat.idle()
        await follower.caught_up()
        tasks.cancel_scope.cancel()
    return all(log.delivered for log in follower.last_logs())


@asynccontextmanager
async def _on_server(server: Served, data: Path, info: ConversationInfo) -> AsyncIterator[_View]:
    async with server.connect() as runtime:
        workspace = runtime.workspace(info.workspace)
        line = partial(command_line, "approve", data, workspace=info.workspace)
        chat = await workspace.conversation(info.name)
        yield _View(chat, workspace.run, workspace.approvals, lambda a: f"To answer: {line(a.id)}")


@asynccontextmanager
async def _in_store(data: Path, info: ConversationInfo) -> AsyncIterator[_View]:
    with reading(data) as store:
        catalog = Catalog(store, info.workspace)
        shelf = catalog.shelf(info.id)

        async def run(run_id: str) -> Run:
            return _StoredRun(shelf, run_id)

        async def approvals() -> list[Approval]:
            return list(catalog.approvals())

        async def ring() -> None:
            """A commit in another process rings no bell in this one."""
            while True:
                await trio.sleep(POLL_S)
                store.bells.ring_all()

        async with trio.open_nursery() as tasks:
            tasks.start_soon(ring)
            chat = _StoredChat(shelf, info, data)
            yield _View(chat, run, approvals, lambda _: "Answer in the terminal that runs it.")
            tasks.cancel_scope.cancel()


class _StoredRun(Run):
    """Only `log`, `events` and `transcript` work without a runtime."""

    def __init__(self, shelf: Shelf, run_id: str) -> None:
        self._shelf = shelf
        self.id = run_id

    async def log(self) -> AgentRunLog:
        return self._shelf.log(self._shelf.run(self.id))

    def _typed(self, log: AgentRunLog) -> AgentRunLog:
        return log


class _StoredChat(Chat):
    """Only `runs`, `events` and `idle` work without a runtime."""

    def __init__(self, shelf: Shelf, info: ConversationInfo, data: Path) -> None:
        self._shelf = shelf
        self._data = data
        self.name = info.name

    async def runs(self) -> list[AgentRunLog]:
        return [self._shelf.log(record) for record in self._shelf.runs()]

    async def idle(self) -> None:
        while self._shelf.busy():
            with trio.move_on_after(OWNER_CHECK_S):
                while self._shelf.busy():
                    await self._shelf.store.bells.wait(self._shelf.id)
            if owner_of(self._data) is None and self._shelf.busy():
                resume = command_line("resume", self._data)
                raise NotFound(f"No runtime is working on it. To go on: {resume}")
