"""Taking up every open run and every active goal."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from time import time
from typing import Any

from msgspec import Struct

from callboard.cli.casting import cast, declared
from callboard.cli.console import Console
from callboard.cli.opening import Job, Steps
from callboard.cli.reading import Mark, folders_of, mark_of, reading
from callboard.cli.setup import Leave, Setup, saved_setup
from callboard.cli.text import one_line
from callboard.domain.agent import DEFAULT_WORKSPACE, StoredAgent
from callboard.domain.conversation import ConversationInfo
from callboard.domain.errors import InvalidInput, NotFound
from callboard.runtime import Runtime
from callboard.store.board import FOLLOW_UPS_DUE, OWED, STEPS_DUE
from callboard.store.catalog import Catalog, active_goals, open_runs
from callboard.store.keys import number


class Left(Struct, frozen=True):
    """A conversation with unfinished work. It has a `setup` if the command line began that."""

    info: ConversationInfo
    mark: Mark
    setup: Setup | None

    def __str__(self) -> str:
        workspace = self.info.workspace
        where = "" if workspace == DEFAULT_WORKSPACE else f" in workspace {workspace}"
        return f"conversation {self.info.name}{where}"


def left_open(data: Path) -> list[Left]:
    with reading(data) as store:
        shelves = {shelf.id: shelf for shelf, _ in chain(open_runs(store), active_goals(store))}
        found = [(shelf.info(), mark_of(shelf)) for shelf in shelves.values()]
    return [Left(i, mark, saved_setup(folders_of(data, i.workspace, i.id))) for i, mark in found]


def work_is_owed(data: Path) -> bool:
    """What has no run yet, and so is for `callboard work`."""
    with reading(data) as store:
        due = store.scan(FOLLOW_UPS_DUE, stop=number(int(time() * 1000) + 1))
        return bool(store.first(OWED) or store.first(STEPS_DUE) or next(due, None))


def steps(data: Path, left: Sequence[Left], given: Setup, leave: Leave) -> Steps:
    """One runtime for each setup, since an agent has one model and one set of rules at a time."""
    groups: defaultdict[tuple[str, Setup], list[Left]] = defaultdict(list)
    for each in left:
        setup = given.or_file_here() if each.setup is None else given.over(each.setup)
        groups[each.info.workspace, setup].append(each)
    planned: list[tuple[Job, dict[str, Any]]] = []
    for (workspace, setup), group in groups.items():
        with reading(data) as store:
            stored = Catalog(store, workspace).agents()
        try:
            planned.append((partial(resume, group), _options(setup, leave, workspace, stored)))
        except (InvalidInput, NotFound) as error:
            planned.append((partial(_give_up, group, error), {}))
    return planned


async def resume(left: Sequence[Left], runtime: Runtime, console: Console) -> bool:
    """They all run at once, and are shown one after another. Return whether all went well."""
    await console.say(await runtime.describe())
    # Getting a conversation recovers it.
    workspaces = [runtime.workspace(each.info.workspace) for each in left]
    chats = [await w.conversation(each.info.name) for w, each in zip(workspaces, left, strict=True)]
    succeeded = True
    for each, workspace, chat in zip(left, workspaces, chats, strict=True):
        if console.interrupted.is_set():
            return False
        if each.setup is not None and not console.served:
            chat = await workspace.conversation(chat.name, agent=each.setup.agent)
        await console.say(f"Resuming {each}.")
        succeeded &= await console.attend(workspace, chat, each.mark)
    return succeeded


def _options(
    setup: Setup, leave: Leave, workspace: str, stored: Sequence[StoredAgent]
) -> dict[str, Any]:
    if setup.agent is None:
        return declared(setup, leave, workspace).options
    return cast(setup, leave, workspace, stored).options


async def _give_up(left: Sequence[Left], error: Exception, _: Runtime, console: Console) -> bool:
    for each in left:
        await console.say(f"Cannot resume {each}. {one_line(str(error))}")
    return False
