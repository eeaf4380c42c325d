"""An MCP server as an agent declares it, and what its tools are taken to do."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Final, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from callboard.domain.effects import Effect
from callboard.domain.errors import CallboardError, InvalidInput
from callboard.domain.limits import check_name, check_range

MAX_SERVERS: Final = 100
TOOL_PREFIX: Final = "mcp__"

_HEADER_NAME: Final = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class McpFailure(CallboardError):
    """A server cannot be started or reached, or has gone. The message holds no secret."""


class Hints(NamedTuple):
    """What a server says of one of its tools."""

    read_only: bool = False
    destructive: bool = False


class McpServer(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A `command` that speaks MCP on its standard streams, or the `url` of a streamable HTTP one.

    The first six fields may hold `${NAME}` and `${NAME:-default}`, which are filled in from the
    runtime's environment at each start. `tools`, `exclude_tools`, `read_only` and the keys of
    `effects` are the server's own names for its tools, or patterns such as `git_diff*`.
    """

    command: str | None = None
    args: Sequence[str] = ()
    env: Mapping[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: Mapping[str, str] = {}
    tools: Sequence[str] | None = None
    exclude_tools: Sequence[str] = ()
    read_only: Sequence[str] = ()
    effects: Mapping[str, Sequence[Effect]] = {}
    trust_read_only_hints: bool = False
    required: bool = True
    timeout_s: float = 600.0
    start_timeout_s: float = 60.0
    max_result_chars: int = 50_000

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self):  # A constructor checks no types by itself.
            try:
                value = msgspec.convert(getattr(self, field.name), field.type)
            except msgspec.ValidationError as error:
                raise InvalidInput(f"An MCP server's {field.name} is wrong. {error}.") from None
            force_setattr(self, field.name, tuple(value) if isinstance(value, list) else value)
        if bool(self.command) == bool(self.url):
            raise InvalidInput("An MCP server takes exactly one of `command` and `url`.")
        for name in ("args", "env", "cwd") if self.url else ("headers",):
            if getattr(self, name):
                kind = "url" if self.url else "command"
                raise InvalidInput(f"An MCP server with a `{kind}` takes no `{name}`.")
        if self.url and not self.url.lower().startswith(("http://", "https://", "${")):
            raise InvalidInput("An MCP server's url starts with http:// or https://.")
        if self.cwd and not self.cwd.startswith(("/", "~", "${")):
            raise InvalidInput(f"An MCP server's cwd is an absolute path, not {self.cwd!r:.80}.")
        for name in self.headers:
            if not _HEADER_NAME.fullmatch(name):
                raise InvalidInput(f"{name!r:.80} cannot be the name of a header.")
        if not (0 < self.timeout_s <= 86_400 and 0 < self.start_timeout_s <= 86_400):
            raise InvalidInput("timeout_s and start_timeout_s are above 0, and at most 86,400.")
        check_range("max_result_chars", self.max_result_chars, 100, 4_000_000)

    def offers(self, tool: str) -> bool:
        chosen = self.tools is None or _named(tool, self.tools)
        return chosen and not _named(tool, self.exclude_tools)

    def conduct(self, tool: str, hints: Hints) -> tuple[bool, frozenset[Effect]]:
        """Whether a tool only reads, and its effects. Unless trusted, a hint only ever tightens."""
        hinted = self.trust_read_only_hints and hints.read_only
        declared = [each for pattern, each in self.effects.items() if fnmatchcase(tool, pattern)]
        read_only = hinted or _named(tool, self.read_only)
        if declared:
            return read_only, frozenset(effect for each in declared for effect in each)
        effects: set[Effect] = {"networkEgress"}  # No sandbox holds a server.
        if not read_only:
            effects.add("workspaceMutation")
            if hints.destructive:
                effects.add("vendorSyncWrite" if self.url else "fileDelete")
        return read_only, frozenset(effects)

    def unmatched(self, tools: Sequence[str]) -> list[str]:
        """The declared names that fit none of the server's tools. A slip there loosens a guard."""
        patterns = (*(self.tools or ()), *self.exclude_tools, *self.read_only, *self.effects)
        return [each for each in patterns if not any(fnmatchcase(tool, each) for tool in tools)]

    def __repr__(self) -> str:
        return f"<McpServer {self.command or 'over HTTP'}>"  # The rest may hold secrets.


def check_servers(servers: Mapping[str, Any]) -> dict[str, McpServer]:
    """Take `McpServer`s by name, or the parsed JSON of another program's settings."""
    if not isinstance(servers, Mapping):
        raise InvalidInput(
            "mcp_servers takes a dict of callboard.McpServer by name. "
            "Read a file with callboard.load_mcp_servers."
        )
    if not all(isinstance(each, McpServer) for each in servers.values()):
        from callboard.domain.mcp_settings import servers_in

        servers = servers_in(servers)
    if len(servers) > MAX_SERVERS:
        raise InvalidInput(f"An agent has at most {MAX_SERVERS} MCP servers.")
    for name in servers:
        check_name("MCP server's name", name)
    return dict(servers)


def _named(tool: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)
