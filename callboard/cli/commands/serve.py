"""`callboard serve`."""

import os
import resource
import signal
import sys
from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click

from callboard.cli import options, setup_options
from callboard.cli.setup import Leave, Setup
from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.errors import InvalidInput

if TYPE_CHECKING:
    from callboard.server import Server

OPEN_FILES: Final = 16_384


@click.command("serve")
@click.option("--port", type=click.IntRange(0, 65535), default=7433, help="0 is any free port.")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option(
    "--allow-host", "hosts", multiple=True, metavar="NAME", help="A name that clients call it by."
)
@click.option(
    "--allow-origin", "origins", multiple=True, metavar="URL", help="A site whose pages may call."
)
@click.option("--wait", is_flag=True, help="Wait for a runtime that has the data directory.")
@options.nats_option()
@setup_options.config_options
@setup_options.allow_options
@options.data_option
def command(
    port: int,
    host: str,
    hosts: tuple[str, ...],
    origins: tuple[str, ...],
    wait: bool,
    nats: str | None,
    setup: Setup,
    leave: Leave,
    data: Path,
) -> None:
    """Serve the runtime over HTTP, with a web console, until SIGTERM or Ctrl-C.

    The owner's token is CALLBOARD_TOKEN, or else the file `token` in the data directory, which is
    made at the first start.
    """
    require_server()
    import trio

    from callboard.cli.casting import declared
    from callboard.runtime import Runtime
    from callboard.server import Server, answer_later

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < OPEN_FILES:  # Each stream is an open file.
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    server = Server(hosts=hosts, origins=origins, token=os.environ.get("CALLBOARD_TOKEN") or None)
    if nats is None:
        opening: dict[str, Any] = {"approver": answer_later, "wait": wait}
        opening |= declared(setup.or_file_here(), leave, DEFAULT_WORKSPACE).options
        trio.run(_serve, Runtime.open(data, **opening), server, host, port)
    elif setup != Setup() or leave != Leave():
        raise InvalidInput("With --nats the agents run in the workers. Give them these options.")
    else:
        from callboard.cluster.front import Front

        trio.run(_serve, Front.open(nats, data), server, host, port)


def require_server() -> None:
    if not (find_spec("starlette") and find_spec("hypercorn")):
        raise InvalidInput("Serving needs the server extra: pip install 'callboard[server]'")


async def _serve(
    opening: AbstractAsyncContextManager[Any], server: "Server", host: str, port: int
) -> None:
    import trio

    from callboard.server import serve

    async with opening as runtime:
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with serve(runtime, server, host=host, port=port) as url:
                _say(await runtime.describe())
                if not os.environ.get("CALLBOARD_TOKEN"):
                    _say(f"The owner's token is in {server.keyring.owner_file}")
                if sys.stderr.isatty():
                    _say(f"Console: {url}/#code={server.keyring.sign_in_code()}")
                _say(f"Serving on {url}")
                await anext(signals)
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        _say("Closing. A tool that is running may finish first; Ctrl-C quits at once.")


def _say(line: str) -> None:
    click.echo(line, err=True)
