"""`callboard doctor`."""

import sys
from pathlib import Path
from typing import Final

import click
from msgspec.structs import replace

from callboard.cli import options, setup_options
from callboard.cli.logs import aligned
from callboard.cli.reading import owner_of, reading
from callboard.cli.screen import Screen
from callboard.cli.served import server_for
from callboard.cli.setup import Leave, Setup
from callboard.cli.text import one_line
from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.errors import CallboardError
from callboard.domain.text import counted
from callboard.isolation.doctor import Finding, examine
from callboard.isolation.settings import IsolationSettings
from callboard.store.catalog import active_goals, open_runs
from callboard.store.directory import store_path

VERIFY_BYTES: Final = 20_000_000


@click.command("doctor")
@click.option("--adapters", is_flag=True, help="Also print what each adapter can enforce.")
@setup_options.config_options
@setup_options.sandbox_option
@options.data_option
@options.json_option
def command(adapters: bool, setup: Setup, sandbox: str | None, data: Path, as_json: bool) -> None:
    """Check this machine and the data directory. It changes nothing and shows no secret.

    The exit code is 1 if something that is set up, or needed, does not work.
    """
    from callboard.adapters import catalog
    from callboard.cli.casting import NO_MODEL, declared, recalls_by_meaning

    setup = replace(setup.or_file_here(), default_model=NO_MODEL)
    leave = Leave(sandbox=sandbox)  # type: ignore[arg-type]
    try:
        chosen = declared(setup, leave, DEFAULT_WORKSPACE).options
        agents = counted(len(chosen["agents"]), "agent")
        config = Finding("config", f"{setup.config or 'no file'}; {agents} declared")
    except CallboardError as error:
        chosen = {"isolation": IsolationSettings(sandbox=leave.sandbox or "auto")}
        config = Finding("config", str(error), ok=False)
    meaning = chosen.get("recall", recalls_by_meaning())
    findings = [
        *examine(data, settings=chosen["isolation"]),
        *catalog.examine(),
        config,
        Finding("recall", "by words and by meaning" if meaning else "by words only"),
        _store(data),
        _owner(data),
    ]
    with Screen(as_json) as screen:
        for each in findings:
            if as_json:
                screen.record(each)
            else:
                absent = each.topic.endswith(" adapter") and each.detail.startswith("no ")
                sign = "✗" if not each.ok else "-" if absent else "✓"
                line = f"{sign} {each.topic:<22}{one_line(each.detail)}"
                screen.line(line, fg=None if each.ok else "red")
        if adapters:
            screen.line()
            for line in aligned(catalog.table()):
                screen.line(line)
    sys.exit(not all(each.ok for each in findings))


def _store(data: Path) -> Finding:
    from callboard import maintenance

    if not store_path(data).exists():
        return Finding("store", f"none yet in {data}")
    try:
        with reading(data) as store:
            runs = counted(sum(1 for _ in open_runs(store)), "open run")
            goals = counted(sum(1 for _ in active_goals(store)), "active goal")
        opens = f"{runs}, {goals}"
        verify = options.command_line("store", data, "verify")
        if (size := (store_path(data) / "data.mdb").stat().st_size) > VERIFY_BYTES:
            skipped = f"not verified at {size / 1e6:,.0f} MB, see `{verify}`"
            return Finding("store", f"{data} opens; {opens}; {skipped}")
        found = maintenance.verify(data)
    except CallboardError as error:
        return Finding("store", str(error), ok=False)
    if not found.ok:
        flaws = counted(found.flaw_count, "flaw")
        return Finding("store", f"{data} has {flaws}, which `{verify}` lists", ok=False)
    rows = counted(sum(found.rows.values()), "row")
    return Finding("store", f"{data} is whole ({rows} verified); {opens}")


def _owner(data: Path) -> Finding:
    if (server := server_for(data)) is not None:
        return Finding("runtime", f"the server at {server.url}, which commands go through")
    pid = owner_of(data)
    return Finding("runtime", "none is open" if pid is None else f"process {pid}, not a server")
