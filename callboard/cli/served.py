"""The server that a command goes through: the one that owns its data directory, or `--url`."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Final, TypeVar

import click
from msgspec.structs import asdict

from callboard.cli.options import URL_KEY
from callboard.cli.setup import Leave, Setup
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.runlog import AgentRunLog

if TYPE_CHECKING:
    from callboard.remote.handles import RemoteRuntime, RemoteWorkspace
    from callboard.workspace import Workspace

T = TypeVar("T")

PATIENCE_S: Final = 45  # A restart, with the grace time of a running tool.
RECENT_RUNS: Final = 1000


@dataclass(frozen=True)
class Served:
    """`here` says that it owns the data directory, so its files are ours to read."""

    url: str
    token: str = field(repr=False)
    here: bool

    def connect(self) -> AbstractAsyncContextManager["RemoteRuntime"]:
        from callboard.remote.handles import connect

        return connect(self.url, token=self.token, patience_s=PATIENCE_S)

    def call(self, question: Callable[["RemoteRuntime"], Awaitable[T]]) -> T:
        import trio

        async def call() -> T:
            async with self.connect() as runtime:
                return await question(runtime)

        return trio.run(call)

    def ask(self, workspace: str, question: Callable[["RemoteWorkspace"], Awaitable[T]]) -> T:
        return self.call(lambda runtime: question(runtime.workspace(workspace)))

    def refuse_options(self, setup: Setup, leave: Leave, *, but: tuple[str, ...] = ()) -> None:
        """The server chose its agents, rules and sandbox when it started, and for everybody."""
        given = asdict(setup) | {"config": setup.config or None}
        given |= {"allow": leave.allow or None, "sandbox": leave.sandbox}
        flags = [
            "--" + name.removesuffix("_cents").replace("_", "-")
            for name, value in given.items()
            if value is not None and name not in ("found", "default_model", "agent", *but)
        ]
        if flags:
            other = ", or use another --data" if self.here else ""
            raise InvalidInput(
                f"{', '.join(flags)} cannot apply to the server at {self.url}, which has its own "
                f"agents, rules and sandbox. Set that where the server starts{other}."
            )

    def path(self, text: str) -> str:
        """A repo's path, which must not depend on the directory that the server started in."""
        if self.here:
            return os.path.abspath(os.path.expanduser(text))
        if not os.path.isabs(text):
            raise InvalidInput("With --url, --repo is an absolute path on the server's machine.")
        return text


def server_for(data: Path) -> Served | None:
    context = click.get_current_context(silent=True)
    if context is not None and (url := context.meta.get(URL_KEY)) is not None:
        if url.lower().startswith(("nats://", "tls://")):
            raise InvalidInput("--url takes a server. For a cluster, run `callboard serve --nats`.")
        if not (token := os.environ.get("CALLBOARD_TOKEN")):
            raise InvalidInput("--url needs a token in CALLBOARD_TOKEN.")
        return Served(url, token, here=False)
    from callboard.remote.finding import find_server

    address = find_server(data)
    return None if address is None else Served(address.url, address.token, here=True)


async def find_log(workspace: "Workspace", start: str | None) -> AgentRunLog:
    """The run with this id, or the one recent run whose id begins so. With None, the newest."""
    digits = (start or "").strip().lower()
    if len(digits) == 32:
        return await (await workspace.run(digits)).log()
    logs = await workspace.runs(limit=RECENT_RUNS if digits else 1)
    found = [log for log in logs if log.id.startswith(digits)]
    if start is not None and (not digits or len(found) != 1):
        raise NotFound(f"{start!r:.60} is not the start of one recent run's id. Give all of it.")
    if not found:
        raise NotFound(f"Workspace {workspace.name!r} has no run yet.")
    return found[0]
