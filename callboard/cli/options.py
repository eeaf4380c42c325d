"""The options that several commands share."""

import os
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Final

import click

from callboard.cli.records import stdout_for_records
from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import check_name

URL_KEY: Final = "callboard.url"


def default_data() -> Path:
    from platformdirs import user_data_path

    return user_data_path("callboard")


def command_line(
    command: str, data: Path, *arguments: str, workspace: str = DEFAULT_WORKSPACE
) -> str:
    """What to type to run another command on the same data directory or server."""
    usual = Path(os.environ.get("CALLBOARD_DATA") or default_data())
    where = [] if data == usual else ["--data", str(data)]
    context = click.get_current_context(silent=True)
    if context is not None and URL_KEY in context.meta:
        where = ["--url", context.meta[URL_KEY]]
    where += [] if workspace == DEFAULT_WORKSPACE else ["--workspace", workspace]
    return shlex.join(["callboard", command, *arguments, *where])


def leave_given() -> list[str]:
    """The options that no conversation remembers, as this command got them."""
    context = click.get_current_context(silent=True)
    given = context.params if context else {}
    flags = [word for effect in given.get("allow", ()) for word in ("--allow", effect)]
    flags += ["--sandbox", given["sandbox"]] if given.get("sandbox") else []
    return flags + ["--unattended"] * bool(given.get("unattended"))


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


def _url(context: click.Context, _option: click.Parameter, url: str | None) -> None:
    if url is not None:
        context.meta[URL_KEY] = url


url_option = click.option(
    "--url",
    callback=_url,
    expose_value=False,
    metavar="URL",
    help="A server elsewhere, in place of the data directory. The token is $CALLBOARD_TOKEN.",
)


def server_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """For a command that asks `server_for`, which is what reads `--url`."""
    return data_option(url_option(command))


nats_option = partial(
    click.option,
    "--nats",
    metavar="URL",
    envvar="CALLBOARD_NATS",
    show_envvar=True,
    help="The cluster, such as nats://HOST:4222/NAME.",
)

_PLAN_OPTIONS = (
    click.option("--shards", type=int, help="For a new cluster. By default, 16."),
    click.option(
        "--replicas", type=int, help="For a new cluster. 3 by default, or 1 on a lone server."
    ),
    click.option(
        "--lease", "lease_s", type=float, help="For a new cluster. By default, 4 seconds."
    ),
)


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (*reversed(_PLAN_OPTIONS), nats_option(required=True)):
        command = option(command)
    return command


def _json(context: click.Context, _option: click.Parameter, as_json: bool) -> bool:
    if as_json:
        context.with_resource(stdout_for_records())
    return as_json


json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    callback=_json,
    help="Print JSON lines on stdout, and all else on stderr.",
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
