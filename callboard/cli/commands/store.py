"""`callboard store`."""

import re
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import click

from callboard import maintenance
from callboard.cli import options
from callboard.cli.reading import require_store
from callboard.cli.screen import Screen
from callboard.cli.text import one_line

UNITS = {"s": "seconds", "h": "hours", "d": "days", "w": "weeks"}


@click.group("store")
def command() -> None:
    """Check, back up, export, prune and compact a data directory."""


@command.command()
@options.data_option
@options.json_option
def verify(data: Path, as_json: bool) -> None:
    """Check every row and index. It exits with 1 unless the store is whole."""
    require_store(data)
    found = maintenance.verify(data)
    with Screen(as_json) as screen:
        if as_json:
            screen.record(found)
        for flaw in found.flaws:
            screen.line(one_line(str(flaw)))
        verdict = "The store is whole." if found.ok else f"Flaws: {found.flaw_count:,}."
        screen.line(f"{sum(found.rows.values()):,} rows checked. {verdict}")
    sys.exit(not found.ok)


@command.command()
@click.argument("target", type=click.Path())
@options.data_option
def backup(target: str, data: Path) -> None:
    """Copy the store to TARGET, a new data directory. It works beside a running runtime."""
    require_store(data)
    copied = maintenance.backup(data, target)
    with Screen() as screen:
        screen.line(f"Copied {copied.rows:,} rows ({_size(copied.copy_bytes)}) to {target}.")
        screen.notice("Worktrees, with any unpushed work in them, and credentials are left out.")


@command.command()
@click.option("--conversation", metavar="NAME", help="Only this conversation.")
@options.workspace_option
@options.data_option
def export(conversation: str | None, workspace: str, data: Path) -> None:
    """Print a workspace as JSON lines. It works beside a running runtime."""
    require_store(data)
    with Screen(as_json=True) as screen:
        for record in maintenance.export(data, workspace=workspace, conversation=conversation):
            screen.record(record)
            screen.flush()


def _age(_context: click.Context, _option: click.Parameter, text: str) -> timedelta:
    if not (found := re.fullmatch(r"([0-9]{1,7}) ?([shdw])", text.strip().lower())):
        raise click.BadParameter("Give a whole number with s, h, d or w, such as 90d.")
    return timedelta(**{UNITS[found[2]]: int(found[1])})


@command.command()
@click.option(
    "--older-than",
    required=True,
    callback=_age,
    metavar="AGE",
    help="How long nothing has happened in a conversation, such as 12h, 90d or 8w.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@options.data_option
@options.json_option
def prune(older_than: timedelta, dry_run: bool, data: Path, as_json: bool) -> None:
    """Delete old conversations in every workspace. What is in use or unpushed stays."""
    require_store(data)
    with Screen(as_json) as screen:

        def report(old: maintenance.Old) -> None:
            name = f"{old.workspace}/{old.conversation} ({old.last_active_at:%Y-%m-%d})"
            why = old.kept_because
            if as_json:
                screen.record(old)
            else:
                screen.line(one_line(f"keep {name}: {why}" if why else f"delete {name}"))
            screen.flush()

        pruned = maintenance.prune(data, older_than, dry_run=dry_run, report=report)
        screen.line(
            f"Conversations {'to delete' if dry_run else 'deleted'}: {pruned.deleted:,}. "
            f"Outbox entries: {pruned.outbox_entries:,}. Old but kept: {pruned.kept:,}."
        )
        if pruned.deleted and not dry_run:
            screen.notice(f"To clear their bytes: {options.command_line('store', data, 'compact')}")


@command.command()
@options.data_option
def compact(data: Path) -> None:
    """Rewrite the store without what was deleted. No runtime may be using it."""
    require_store(data)
    copied = maintenance.compact(data)
    sizes = f"{_size(copied.source_bytes)} to {_size(copied.copy_bytes)}"
    click.echo(f"Compacted {copied.rows:,} rows from {sizes}.")


@command.command("import")
@options.cluster_options
@options.data_option
def import_(nats: str, data: Path, **plan: float | None) -> None:
    """Copy the store into a new cluster, before any worker starts. It leaves the store as it is."""
    require_store(data)
    import anyio

    from callboard.cluster.moving import import_store

    workspaces = anyio.run(partial(import_store, data, nats, **plan))
    with Screen() as screen:
        screen.line(f"Workspaces imported: {workspaces:,}. Start the workers, and leave {data} be.")
        screen.notice("Worktrees, with any unpushed work in them, and credentials are left out.")


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:,.1f} MB"
