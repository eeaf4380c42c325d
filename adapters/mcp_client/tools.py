"""A server's tools, as tools of the harness."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final, NamedTuple

from mcp import types

from callboard.adapters.mcp_client import schemas
from callboard.adapters.mcp_client.results import rendered
from callboard.adapters.mcp_client.session import Session
from callboard.domain.mcp import Hints, McpFailure, McpServer
from callboard.domain.model import ToolSpec
from callboard.domain.text import clip, scrub
from callboard.harness.context import Context
from callboard.harness.tool import Tool, ToolError

MAX_DESCRIPTION_CHARS: Final = 10_000


class Source(NamedTuple):
    """`session` gives the connection of the moment, so a tool outlasts its server's restarts."""

    name: str
    server: McpServer
    session: Callable[[], Awaitable[Session]]
    redact: Callable[[str], str]


class McpTool(Tool[..., Any]):
    """The server checks the arguments."""

    def __init__(self, source: Source, listed: types.Tool) -> None:
        self._source, self._name = source, listed.name
        schema, self._parameters = schemas.parameters(listed.input_schema)
        said = listed.annotations or types.ToolAnnotations()
        hints = Hints(bool(said.read_only_hint), bool(said.destructive_hint))
        read_only, effects = source.server.conduct(listed.name, hints)
        super().__init__(
            self._call,
            name=schemas.tool_name(source.name, listed.name),
            read_only=read_only,
            effects=effects,
            timeout_s=source.server.timeout_s,
            max_result_chars=source.server.max_result_chars,
        )
        description = source.redact(scrub(listed.description or listed.title or ""))
        self.spec = ToolSpec(self.spec.name, clip(description, MAX_DESCRIPTION_CHARS), schema)

    def _check(self, arguments: dict[str, Any] | str) -> dict[str, Any]:
        if isinstance(arguments, str):
            return super()._check(arguments if arguments.strip() else {"arguments": {}})
        named = {self._parameters.get(name, name): value for name, value in arguments.items()}
        return {"arguments": named}

    async def _call(self, arguments: dict[str, Any], context: Context) -> object:
        try:
            session = await self._source.session()
        except McpFailure as failure:
            raise ToolError(f"Nothing was run. {failure}") from None
        try:
            result = await session.call(self._name, arguments, context.report)
        except McpFailure as failure:
            raise ToolError(str(failure)) from None
        text, attachments = rendered(result)
        text = self._source.redact(text)  # Before it is clipped, which could cut a secret in two.
        if result.is_error:
            raise ToolError(text)
        return [text, *attachments] if attachments else text


def tools_of(source: Source, listed: Sequence[types.Tool]) -> tuple[tuple[McpTool, ...], list[str]]:
    """The chosen tools, sorted so that the prompt stays the same, and why any was left out."""
    by_name = {each.name: each for each in sorted(listed, key=lambda each: each.name)}
    if unmatched := source.server.unmatched(list(by_name)):
        raise McpFailure(
            f"It has no tool {unmatched[0]!r}. Its tools: {clip(', '.join(by_name), 2_000)}."
        )
    tools, faults = [], []
    for name, each in by_name.items():
        try:
            if source.server.offers(name):
                tools.append(McpTool(source, each))
        except ValueError as error:
            faults.append(
                f"The tool {name!r:.80} of MCP server {source.name!r} is left out, "
                f"because no model would accept its schema: {error}."
            )
    return tuple(tools), faults
