"""Filling in an MCP server's `${NAME}` references, and telling which of its values are secret."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Final

from msgspec.structs import replace

from callboard.domain.errors import InvalidInput
from callboard.domain.mcp import McpFailure, McpServer

_REFERENCE: Final = re.compile(r"\$\{(?:(env|input):)?([\w.-]+)(?::-([^}]*))?\}")
_SECRET_NAME: Final = re.compile(
    r"(key|token|secret|password|passwd|credentials?|authorization|cookie|(\b|_)(pat|pass|auth))$",
    re.IGNORECASE,
)
_URL_PASSWORD: Final = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_SETTING: Final = re.compile(
    r"""(?<![\w-])([\w-]{1,64})"?[=:] ?"?(?=(?:Bearer |Basic |Token )?([^&;"\s]{1,4096}))"""
)
_PLACE: Final = re.compile(r"[/~].*|\./.*|https?://[^@?]*")
_SHORTEST_SECRET: Final = 8
_LONG_VALUE: Final = 16


def filled_in(server: McpServer, env: Mapping[str, str]) -> tuple[McpServer, list[str]]:
    """The server with no reference left, and the values to mask."""
    secrets: list[str] = []

    def value_of(found: re.Match[str]) -> str:
        scheme, name, default = found.groups()
        if scheme == "input":  # An editor would ask for it.
            name = re.sub(r"\W", "_", name).upper()
        value = env.get(name)
        if not value and default is not None:
            return default
        if value is None:
            raise McpFailure(f"The environment variable {name} is not set.")
        if _is_secret(name, value) or (len(value) >= _LONG_VALUE and not _PLACE.fullmatch(value)):
            secrets.append(value)
        return value

    def fill(text: str) -> str:
        return _REFERENCE.sub(value_of, text)

    try:
        filled = replace(
            server,
            command=server.command and fill(server.command),
            args=[fill(each) for each in server.args],
            env={name: fill(value) for name, value in server.env.items()},
            cwd=server.cwd and fill(server.cwd),
            url=server.url and fill(server.url),
            headers={name: fill(value).strip() for name, value in server.headers.items()},
        )
    except InvalidInput as error:
        raise McpFailure(f"With its variables filled in, it is not valid. {error}") from None
    return filled, [*secrets, *(value for _, value in _secrets_in(filled))]


def check_storable(servers: Mapping[str, McpServer]) -> None:
    """Raise `InvalidInput` if storing these would store a secret."""
    for name, server in servers.items():
        for where, value in _secrets_in(server):
            if len(value) >= _SHORTEST_SECRET:
                raise InvalidInput(
                    f"MCP server {name!r} has a secret written out in {where}, and secrets are "
                    "never stored. Write ${NAME} there, and set that environment variable."
                )


def _secrets_in(server: McpServer) -> Iterator[tuple[str, str]]:
    """Each secret that is written out, even as the default of a reference, with its place."""

    def written(text: str) -> str:
        return _REFERENCE.sub(lambda found: found[3] or "_", text)

    flags = (pair for pair in pairwise(server.args) if pair[0][:1] == "-" != pair[1][:1])
    named = [(k, written(v)) for k, v in (*server.env.items(), *server.headers.items(), *flags)]
    for text in map(written, (server.url or "", *server.args, *server.env.values())):
        named += _SETTING.findall(text)
        yield from (("the password of a URL", each) for each in _URL_PASSWORD.findall(text))
    for name, value in named:
        if _is_secret(name, value):
            yield name, value.split()[-1]  # Without a scheme such as `Bearer`.


def _is_secret(name: str, value: str) -> bool:
    return bool(value.strip() and _SECRET_NAME.search(name) and not _PLACE.fullmatch(value))
