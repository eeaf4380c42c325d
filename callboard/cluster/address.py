"""A cluster's URL, and the connection that it describes."""

import logging
import os
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Final
from urllib.parse import parse_qsl, unquote, urlsplit

import anyio
import nats.errors
from nats.aio.client import Client

from callboard.domain.errors import InvalidInput
from callboard.remote.errors import Unauthorized, Unreachable

OPTIONS: Final = ("ca", "cert", "key", "creds", "nkey", "shard")
# All that nats-py raises when a server is away, or slow, or has no leader for a stream.
OUTAGE: Final = (nats.errors.Error, TimeoutError, OSError)

logger = logging.getLogger("callboard.cluster")


class Address:
    """`nats://USER:PASSWORD@HOST:PORT,HOST:PORT/NAME?OPTION=VALUE`, or `tls://` for TLS alone."""

    def __init__(self, url: str) -> None:
        # No message quotes the URL, since it may hold a password.
        scheme, _, rest = url.strip().partition("://")
        self.tls = scheme.lower() == "tls"
        if not self.tls and scheme.lower() != "nats":
            raise InvalidInput("A cluster's URL starts with nats:// or tls://.")
        rest, _, query = re.sub("(?i), *(nats|tls)://", ",", rest).partition("?")
        authority, _, name = rest.partition("/")
        login, _, hosts = authority.rpartition("@")
        self._login = [unquote(part) for part in login.split(":", 1)] if login else []
        self.hosts = [_host(each.strip()) for each in hosts.split(",")]
        self.name = name.rstrip("/") or "callboard"
        if not re.fullmatch("[A-Za-z0-9_]{1,32}", self.name):
            raise InvalidInput("A cluster's name is up to 32 letters, digits and underscores.")
        self.options = dict(parse_qsl(query.replace("+", "%2B"), keep_blank_values=True))
        if not self.options.keys() <= set(OPTIONS):
            raise InvalidInput(f"The options of a cluster's URL are {', '.join(OPTIONS)}.")
        self.tls |= bool(self.options.keys() & {"ca", "cert"})

    def __str__(self) -> str:
        return f"{'tls' if self.tls else 'nats'}://{','.join(self.hosts)}/{self.name}"

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Client]:
        """Once it is made, the connection is mended for as long as the block lasts."""
        client, errors = Client(), list[Exception]()

        async def heard(error: Exception) -> None:
            if not any(map(_is_refusal, errors)):  # A reset that follows one would hide it.
                errors[:] = [error]
            if client.is_connected and "violation" in str(error).lower():
                logger.error("NATS refused something: %s", error)

        try:
            try:
                await client.connect(
                    [f"nats://{host}" for host in self.hosts],
                    error_cb=heard,
                    max_reconnect_attempts=1,
                    reconnect_time_wait=0.2,  # type: ignore[arg-type]
                    ping_interval=2,
                    max_outstanding_pings=3,
                    **self._security(),
                )
            except OUTAGE as error:
                cause = errors[0] if errors and not _is_refusal(error) else error
                kind = Unauthorized if _is_refusal(cause) else Unreachable
                raise kind(f"Cannot connect to {self}: {str(cause) or 'no answer'}") from None
            client.options["max_reconnect_attempts"] = -1
            yield client
        finally:
            with anyio.move_on_after(2, shield=True), suppress(*OUTAGE):
                if client.is_connected:
                    await client.flush(1)
            with anyio.move_on_after(2, shield=True), suppress(*OUTAGE):
                await client.close()

    def _security(self) -> dict[str, Any]:
        files = {k: os.path.expanduser(v) for k, v in self.options.items() if k != "shard"}
        for option, path in files.items():
            if not os.path.isfile(path):
                raise InvalidInput(f"The URL's {option} is {path!r}, which is not a file.")
        found: dict[str, Any] = {
            "user_credentials": files.get("creds"),
            "nkeys_seed": files.get("nkey"),
        }
        names = ("user", "password") if len(self._login) == 2 else ("token",)
        found.update(zip(names, self._login, strict=False))
        if self.tls:
            try:
                found["tls"] = context = ssl.create_default_context(cafile=files.get("ca"))
                if "cert" in files:
                    context.load_cert_chain(files["cert"], files.get("key"))
            except ssl.SSLError as error:
                raise InvalidInput(f"Cannot load the URL's ca, cert or key: {error}") from None
        return found


def _is_refusal(error: Exception) -> bool:
    return "authorization" in str(error).lower()


def _host(text: str) -> str:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname:
            return text if parts.port else f"{text}:4222"
    except ValueError:
        pass
    raise InvalidInput(
        "A cluster's URL needs HOST or HOST:PORT. In a password, write / ? and # with % escapes."
    )
