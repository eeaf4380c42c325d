"""What the commands for tickets, pipelines and the rest share: reading, acting and printing."""

import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial, reduce, wraps
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeVar

import click
import msgspec
from msgspec import Struct

from callboard.cli import options, setup_options
from callboard.cli.reading import reading
from callboard.cli.screen import Screen
from callboard.cli.served import Served, server_for
from callboard.cli.setup import Leave, Setup
from callboard.cli.text import one_line
from callboard.store.board import Board
from callboard.store.catalog import Catalog

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime
    from callboard.workspace import Workspace

T = TypeVar("T")
Command = Callable[..., Any]

TABLE_ROWS: Final = 50
_PLACE: Final = (options.json_option, options.data_option, options.workspace_option)

limit_option = click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"Only the newest N. By default {TABLE_ROWS}, and all with --json.",
)


class Place(Struct, frozen=True):
    """Where a command looks. It changes nothing, and works beside a running runtime."""

    workspace: str
    data: Path
    as_json: bool

    @contextmanager
    def board(self) -> Iterator[Board]:
        with reading(self.data) as store:
            yield Board(Catalog(store, self.workspace))

    def show(self, value: Struct) -> None:
        with Screen(self.as_json) as screen:
            _print_one(screen, value)

    def table(
        self,
        items: Iterable[T],
        heads: str,
        cells: Callable[[T], Sequence[object]],
        limit: int | None = None,
    ) -> None:
        items = iter(items)
        with Screen(self.as_json) as screen:
            if self.as_json:
                for item in islice(items, limit):
                    screen.record(item)
                    screen.flush()
                return
            rows = [list(map(_cell, cells(item))) for item in islice(items, limit or TABLE_ROWS)]
            if not rows:
                screen.notice(f"Workspace {self.workspace!r} has none.")
                return
            rows.insert(0, heads.split())
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            for row in rows:
                screen.line("  ".join(map(str.ljust, row, widths)).rstrip(), bold=row is rows[0])
            if next(items, None) is not None:
                screen.notice("There are more. A higher --limit lists them.")


class Session(Struct, frozen=True):
    """What a command that changes something opens its runtime with."""

    place: Place
    setup: Setup
    leave: Leave
    server: Served | None

    def repos(self, paths: Sequence[str]) -> Sequence[str]:
        return paths if self.server is None else [self.server.path(each) for each in paths]

    def act(
        self,
        change: Callable[["Workspace"], Awaitable[Any]],
        wait: Callable[["Workspace", str], Awaitable[Any]] | None = None,
        reread: Callable[["Workspace", str], Awaitable[Any]] | None = None,
    ) -> None:
        """Make the change, do all the work that follows from it, print the outcome, and exit.

        The exit code is 1 if what is read again at the end has not delivered. A server has other
        people's work too, so there it only does `wait`.
        """

        async def job(runtime: "Runtime", console: "Console") -> bool:
            from callboard.cli.console import unless
            from callboard.work.settling import all_settled

            workspace = runtime.workspace(self.place.workspace)
            outcome = await change(workspace)
            unheld = True
            if self.server is None:
                unheld = await attend(console, partial(all_settled, runtime._stage))
            elif wait is not None:
                await console.say(f"Waiting for {outcome.id}. Ctrl-C leaves it to the server.")
                await unless(console.interrupted, partial(wait, workspace, outcome.id))
            if reread is not None:
                outcome = await reread(workspace, outcome.id)
            if outcome is not None:
                _print_one(console.screen, outcome)
                await console.flush()
            return unheld and (reread is None or outcome.delivered)

        self.perform(job)

    def perform(self, job: Callable[["Runtime", "Console"], Awaitable[bool]]) -> None:
        from callboard.cli.casting import declared
        from callboard.cli.opening import perform

        place = self.place
        if (server := self.server) is not None:
            server.refuse_options(self.setup, self.leave)
            sys.exit(
                perform(job, place.data, as_json=place.as_json, unattended=True, server=server)
            )
        given = declared(self.setup.or_file_here(), self.leave, place.workspace).options
        # Many runs work at once and nobody is asked, so --allow is the way to permit an effect.
        given = {"approver": None, **given}
        sys.exit(perform(job, place.data, as_json=place.as_json, unattended=True, **given))


async def attend(console: "Console", settle: Callable[[], Awaitable[Any]]) -> bool:
    """Wait for the work, and name the runs that cannot start. Return whether it all ended."""
    from callboard.cli.console import unless

    held = await unless(console.interrupted, settle)
    for log, why in held or ():
        await console.say(f"Run {log.id} in {log.conversation} cannot start. {why}")
    if held is None:
        await console.say("Interrupted. `callboard work` goes on with it.")
    return held == []


def looking(command: Command) -> Command:
    """Give a command the options of a `place`."""

    @wraps(command)
    def gather(workspace: str, data: Path, as_json: bool, **given: Any) -> Any:
        return command(Place(workspace, data, as_json), **given)

    decorated: Command = gather
    return reduce(lambda inner, option: option(inner), _PLACE, decorated)


def acting(command: Command) -> Command:
    """Give a command the options of a `session`."""

    @wraps(command)
    def gather(place: Place, setup: Setup, leave: Leave, **given: Any) -> Any:
        return command(Session(place, setup, leave, server_for(place.data)), **given)

    return setup_options.config_options(
        setup_options.allow_options(options.url_option(looking(gather)))
    )


def status_option(statuses: Sequence[str]) -> Callable[[Command], Command]:
    return click.option("--status", type=click.Choice(statuses, case_sensitive=False))


def outcome(status: str, delivered: bool) -> str:
    return "completed, not delivered" if status == "completed" and not delivered else status


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    return "-" if value is None else one_line(str(value), 60)


def _print_one(screen: Screen, value: Struct) -> None:
    if screen.as_json:
        screen.record(value)
    else:
        screen.line(
            msgspec.yaml.encode(msgspec.json.decode(msgspec.json.encode(value))).decode().rstrip()
        )
