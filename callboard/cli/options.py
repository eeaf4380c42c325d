"""The options that several commands share."""

import os
import shlex
from pathlib import Path

import click


def default_data() -> Path:
    from platformdirs import user_data_path

    return user_data_path("callboard")


def command_line(command: str, data: Path, *arguments: str) -> str:
    """What to type to run another command on the same data directory."""
    usual = Path(os.environ.get("CALLBOARD_DATA") or default_data())
    where = [] if data == usual else ["--data", str(data)]
    return shlex.join(["callboard", command, *arguments, *where])


data_option = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_data,
    callback=lambda _context, _option, path: path.expanduser().absolute(),
    envvar="CALLBOARD_DATA",
    show_envvar=True,
    help="The data directory. By default, 'callboard' in your user data directory.",
)

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON lines on stdout, and all else on stderr."
)

workspace_option = click.option(
    "--workspace", default="default", metavar="NAME", help="A workspace other than the default."
)

sandbox_option = click.option(
    "--sandbox",
    type=click.Choice(["auto", "off"], case_sensitive=False),
    default="auto",
    help="With 'off', the agent's commands run unconfined.",
)
