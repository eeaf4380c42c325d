"""One connection to one server, from its start to its loss."""

from collections.abc import Awaitable, Callable
from typing import Any, Final

import anyio
import httpx2
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, types

from callboard.adapters.mcp_client.http import HttpLink
from callboard.adapters.mcp_client.stdio import StdioLink
from callboard.domain.mcp import McpFailure, McpServer
from callboard.domain.mcp_secrets import filled_in
from callboard.domain.text import clip, scrub
from callboard.isolation.site import Site

MAX_MESSAGE_BYTES: Final = 64 * 2**20
MAX_TOOLS: Final = 1_000

UNKNOWN_OUTCOME: Final = (
    "The server gave no result for this call, so its outcome is unknown. It may or may not have "
    "taken effect. Check before you repeat it."
)


class Session:
    """`hold` runs in one task for as long as the connection lasts. Any task may `call`."""

    def __init__(self, server: McpServer, site: Site) -> None:
        """Raises `McpFailure` if a variable is missing."""
        self._server, secrets = filled_in(server, site.env)
        site.secrets.know(*secrets)
        self._redact = site.redact
        self._lost = anyio.Event()
        self._link = (
            HttpLink(self._server, MAX_MESSAGE_BYTES)
            if server.url
            else StdioLink(self._server, site, MAX_MESSAGE_BYTES, self._lost.set)
        )
        self._client: Client
        self.calls_under_way = 0

    @property
    def lost(self) -> bool:
        return self._lost.is_set()

    async def hold(self, ready: Callable[[list[types.Tool]], Awaitable[None]]) -> str:
        """Connect, hand over the server's tools, and in the end return why it is gone."""
        limit_s = self._server.start_timeout_s
        # The model reads a result whether or not it fits the schema that the server promised.
        client = Client(self._link.streams(), cache=None, validate_tool_results=False)
        try:
            with anyio.move_on_after(limit_s) as starting:
                async with client as self._client:
                    tools = await self._tools()
                    starting.deadline = float("inf")
                    await ready(tools)
                    await self._lost.wait()
            why = f"It was not ready within {limit_s:g} s." if starting.cancelled_caught else ""
        except Exception as error:  # noqa: BLE001 - the SDK lets out whatever a server provokes
            why = _cause(error)
        finally:
            self._lost.set()
        return self._told(why or "The connection ended.")

    async def call(
        self, tool: str, arguments: dict[str, Any], report: Callable[[str], None]
    ) -> types.CallToolResult:
        """Send the call once. Raises `McpFailure`, which says whether it may have run."""

        async def progress(progress: float, total: float | None, message: str | None) -> None:
            report(message or f"{progress:g}{f' of {total:g}' if total else ''}")

        self.calls_under_way += 1
        try:
            return await self._client.call_tool(tool, arguments, progress_callback=progress)
        except SessionNotFoundError:
            self._lost.set()
            why = "The server has ended its session, so nothing was run. Call it again."
        except MCPError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                why = f"The server cannot be reached, so nothing was run. {_cause(error)}"
            elif isinstance(error, ConnectionClosedError) or error.code in _NO_VERDICT:
                why = f"{UNKNOWN_OUTCOME} {_cause(error)}"
            else:
                raise McpFailure(self._redact(f"The server says: {error.message}")) from None
        except Exception as error:  # noqa: BLE001 - as in `hold`
            why = f"{UNKNOWN_OUTCOME} {_cause(error)}"
        finally:
            self.calls_under_way -= 1
        raise McpFailure(self._told(why))

    async def _tools(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        while True:
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if len(tools) > MAX_TOOLS:
                raise McpFailure(f"It has more than {MAX_TOOLS:,} tools.")
            if not (cursor := page.next_cursor):
                return tools

    def _told(self, why: str) -> str:
        return clip(self._redact(scrub(f"{why} {self._link.evidence()}".strip())), 3_000)


# The SDK also gives these codes to an HTTP error page and to an answer that it cannot read.
_NO_VERDICT: Final = (types.CONNECTION_CLOSED, types.INTERNAL_ERROR, types.PARSE_ERROR)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MCPError) and error.__cause__ is not None:
        error = error.__cause__
    return f"{(str(error) or type(error).__name__).removesuffix('.')}."
