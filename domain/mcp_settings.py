"""The `mcpServers` JSON that Claude Desktop, Claude Code, VS Code, Cursor and others keep."""

import os
import re
from collections.abc import Mapping
from typing import Any, Final

from callboard.domain.errors import InvalidInput
from callboard.domain.mcp import McpServer

_WRAPPERS: Final = ("mcpServers", "mcp", "servers")
_ALIASES: Final = {
    "serverUrl": "url",
    "httpUrl": "url",
    "includeTools": "tools",
    "excludeTools": "exclude_tools",
    "disabledTools": "exclude_tools",
}
# Labels, and other programs' own approvals and time-outs (whose unit differs between them).
_IGNORED: Final = frozenset(
    {"name", "description", "gallery", "version", "dev", "icon", "timeout"}
    | {"alwaysAllow", "autoApprove", "trust"}
)
_TRANSPORTS: Final = {
    "stdio": "command",
    "local": "command",
    "http": "url",
    "streamablehttp": "url",
}


def servers_in(document: object, project: str | None = None) -> dict[str, McpServer]:
    """`project` is the folder that `${workspaceFolder}` and a relative `cwd` start from."""
    for key in _WRAPPERS:
        if isinstance(document, Mapping) and key in document and not _is_entry(document[key]):
            document = document[key]
    if not isinstance(document, Mapping) or _is_entry(document):
        raise InvalidInput('MCP servers are given by name: {"mcpServers": {"NAME": {...}}}.')
    servers = {}
    for name, entry in document.items():
        try:
            if (server := _server(entry, project)) is not None:
                servers[name] = server
        except InvalidInput as error:
            raise InvalidInput(f"In MCP server {name!r:.80}: {error}") from None
    return servers


def _is_entry(value: object) -> bool:
    if not isinstance(value, Mapping):
        return isinstance(value, McpServer)
    return any(isinstance(value.get(key), str) for key in ("command", "url", *_ALIASES))


def _server(entry: object, project: str | None) -> McpServer | None:
    if isinstance(entry, McpServer):
        return entry
    if not isinstance(entry, Mapping):
        raise InvalidInput("It must be an object with a `command` or a `url`.")
    fields: dict[Any, Any] = {
        _ALIASES.get(key, key): value
        for key, value in entry.items()
        if key not in _IGNORED and value is not None
    }
    disabled, enabled = fields.pop("disabled", False), fields.pop("enabled", True)
    if not isinstance(disabled, bool) or not isinstance(enabled, bool):
        raise InvalidInput("`disabled` and `enabled` are true or false, without quotes.")
    if disabled or not enabled:
        return None
    for key in ("type", "transport", "transportType"):
        kind = re.sub("[-_ ]", "", str(fields.pop(key, "")).lower())
        if kind and kind not in _TRANSPORTS:
            raise InvalidInput(f"The transport is stdio or (streamable) http, not {kind!r:.40}.")
        if kind and _TRANSPORTS[kind] not in fields:
            raise InvalidInput(f"The {kind} transport needs a `{_TRANSPORTS[kind]}`.")
    if unknown := [key for key in fields if key not in McpServer.__struct_fields__]:
        known = ", ".join(McpServer.__struct_fields__)
        raise InvalidInput(f"Unknown key {unknown[0]!r:.80}. The keys are {known}.")
    for key in fields.keys() & {"command", "args", "env", "cwd", "url", "headers"}:
        fields[key] = _as_text(fields[key], project)
        if isinstance(fields[key], str):
            fields[key] = fields[key].strip()
    if project and isinstance(cwd := fields.get("cwd"), str) and not cwd.startswith(("~", "${")):
        fields["cwd"] = os.path.normpath(os.path.join(project, cwd))
    return McpServer(**fields)


def _as_text(value: Any, project: str | None, nested: bool = False) -> Any:
    """Ports and switches are often written without quotes."""
    if isinstance(value, list | tuple) and not nested:
        return [_as_text(each, project, True) for each in value]
    if isinstance(value, Mapping) and not nested:
        return {k: _as_text(each, project, True) for k, each in value.items() if each is not None}
    if isinstance(value, int | float) and nested:
        return str(value).lower()
    if not isinstance(value, str):
        return value
    editors = {"userHome": "${HOME}", "pathSeparator": os.sep, "/": os.sep}
    if project:
        editors |= {
            "workspaceFolder": project,
            "workspaceFolderBasename": os.path.basename(project),
        }
    return re.sub(r"\$\{(\w+|/)\}", lambda found: editors.get(found[1], found[0]), value)
