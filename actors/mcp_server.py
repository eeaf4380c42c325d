"""One MCP server of one workspace."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from callboard.domain.mcp import McpFailure, McpServer
from callboard.harness.tool import Tool
from callboard.isolation.site import Site
from callboard.supervision import Actor, Ask, Promise

if TYPE_CHECKING:
    from callboard.adapters.mcp_client.session import Session

IDLE_S: Final = 30 * 60


class Connection(NamedTuple):
    """`faults` says of each tool that was left out why."""

    session: "Session"
    tools: tuple[Tool[..., Any], ...]
    faults: list[str]


class Connect(Ask[Connection], frozen=True):
    """Answered once the server is ready, or with `McpFailure`."""


class CheckIdle:
    pass


class McpKeeper(Actor[Connect | CheckIdle]):
    """Owns the process or the HTTP session. Calls go straight to it, from the tasks of the runs.

    Losing the server crashes this actor, and a restart starts a new one. A server that has never
    worked is not restarted: the next run that needs it tries again.
    """

    def __init__(
        self,
        name: str,
        server: McpServer,
        site: Site,
        connect: Callable[[], Awaitable[Connection]],
    ) -> None:
        self._name = name
        self._server = server
        self._site = site
        self._connect = connect
        self._ready: Promise[Connection] = Promise()
        self._connection: Connection | None = None
        self._needed = True

    def started(self) -> None:
        self.start_task(self._keep)
        self.after(IDLE_S, CheckIdle())

    def receive(self, message: Connect | CheckIdle) -> object:
        session = self._connection and self._connection.session
        if isinstance(message, Connect):
            self._needed = True
            # A lost server is about to crash this actor, which tells the asker to ask again.
            return Promise() if session and session.lost else self._ready
        if self._needed or not session or session.calls_under_way:
            self._needed = False
            self.after(IDLE_S, message)
        else:
            self.stop()
        return None

    async def _keep(self) -> None:
        try:
            why = await self._hold()
        except McpFailure as failure:
            why = str(failure)
        if self._connection is not None:
            raise McpFailure(f"MCP server {self._name!r} is gone. {why}")
        self._ready.reject(error := McpFailure(f"MCP server {self._name!r} did not start. {why}"))
        if self.restarts:
            raise error
        self.stop()

    async def _hold(self) -> str:
        # Importing the SDK takes long enough to stall every stream.
        await self._site.blocking(_import_client)
        from callboard.adapters.mcp_client.session import Session
        from callboard.adapters.mcp_client.tools import Source, tools_of

        async def current() -> Session:
            return (await self._connect()).session

        async def ready(listed: list[Any]) -> None:
            made = await self._site.blocking(partial(tools_of, source, listed))
            self._connection = Connection(session, *made)
            self._ready.resolve(self._connection)

        source = Source(self._name, self._server, current, self._site.redact)
        session = Session(self._server, self._site)
        return await session.hold(ready)


def _import_client() -> None:
    try:
        import callboard.adapters.mcp_client.tools  # noqa: F401
    except ImportError as error:
        raise McpFailure(f"It needs: pip install 'callboard[mcp]' ({error}).") from None
