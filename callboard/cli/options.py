"""The options that several commands share."""

import os
import shlex
from functools import partial
from pathlib import Path

import click

from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import check_name


def default_data() -> Path:
    from platformdirs import user_data_path

    return user_data_path("callboard")


def command_line(
    command: str, data: Path, *arguments: str, workspace: str = DEFAULT_WORKSPACE
) -> str:
    """What to type to run another command on the same data directory."""
    usual = Path(os.environ.get("CALLBOARD_DATA") or default_data())
    where = [] if data == usual else ["--data", str(data)]
    where += [] if workspace == DEFAULT_WORKSPACE else ["--workspace", workspace]
    return shlex.join(["callboard", command, *arguments, *where])


def _data(_context: click.Context, _option: click.Parameter, path: str | Path) -> Path:
    if not path:  # An unset shell variable must not come to mean the current directory.
        raise InvalidInput("--data is empty. Name a directory, or leave the option out.")
    return Path(os.path.abspath(os.path.expanduser(path)))


def _workspace(_context: click.Context, _option: click.Parameter, name: str) -> str:
    check_name("workspace's name", name)
    return name


data_option = click.option(
    "--data",
    type=click.Path(file_okay=False),
    default=default_data,
    callback=_data,
    envvar="CALLBOARD_DATA",
    show_envvar=True,
    help="The data directory. By default, 'callboard' in your user data directory.",
)

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON lines on stdout, and all else on stderr."
)

workspace_option = click.option(
    "--workspace",
    default=DEFAULT_WORKSPACE,
    callback=_workspace,
    metavar="NAME",
    help="A workspace other than the default.",
)

sandbox_choice = partial(
    click.option,
    "--sandbox",
    type=click.Choice(["auto", "off"], case_sensitive=False),
    help="With 'off', the agent's commands run unconfined.",
)
