"""The proxy that is a sandbox's only way to the network."""

import re
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
import h11
from anyio.abc import ByteStream

from callboard.isolation.assignment import Ask
from callboard.isolation.broker import basic
from callboard.isolation.gateway.addresses import is_named, is_public
from callboard.isolation.gateway.wire import Refusal, Wire, end_to_end
from callboard.isolation.tasks import Locks, task_group

_CONNECT_LIMIT_S = 30


class Egress:
    """For one command: the guardrails are asked once about each host and port."""

    def __init__(
        self,
        ask: Ask,
        denied: Callable[[str], None],
        *,
        private_hosts: Sequence[str],
        host_ports: Sequence[int],
        host_env: Mapping[str, str],
    ) -> None:
        self._ask = ask
        self._denied = denied
        self._private_hosts = private_hosts
        self._host_ports = host_ports
        self._host_env = host_env
        self._answers: dict[str, str | None] = {}
        self._asking = Locks()

    async def __call__(self, client: Wire, request: h11.Request, target: str) -> None:
        tunnel = request.method == b"CONNECT"
        url, host, port = _parse(target, tunnel)
        outer = None
        if host == "127.0.0.1" and port in self._host_ports:
            addresses = [host]
        else:
            await self._check_rules(f"{host}:{port}")
            outer = self._outer_proxy(host, "https" if tunnel else "http")
            addresses = await self._resolve(host, port, required=outer is None)
        headers = [(b"host", url.netloc.encode())]
        if outer:
            addresses, port = [outer.hostname or ""], outer.port or 80
            if outer.username:
                login = basic(unquote(outer.username), unquote(outer.password or ""))
                headers.append((b"proxy-authorization", login.encode()))
        async with await _connect(addresses, port, url.netloc) as stream:
            server = Wire(stream, h11.CLIENT)
            if not tunnel:
                path = target if outer else url._replace(scheme="", netloc="").geturl() or "/"
                headers += [pair for pair in end_to_end(request.headers) if pair[0] != b"host"]
                head = h11.Request(method=request.method, target=path, headers=headers)
                await _forward(client, server, head)
                return
            if outer:
                await server.send(h11.Request(method="CONNECT", target=target, headers=headers))
                await server.send(h11.EndOfMessage())
                if (status := (await _response(server)).status_code) != 200:
                    raise Refusal(502, f"the host's own proxy answered {status} for {target}.")
            await _tunnel(client, server)

    async def _check_rules(self, place: str) -> None:
        # This comes before the name is looked up, since a look-up can carry data out too.
        async with self._asking.hold(place):
            if place not in self._answers:
                self._answers[place] = await self._ask("networkEgress", place)
                if self._answers[place] is not None:
                    self._denied(f"Network access to {place}: {self._answers[place]}")
        if (reason := self._answers[place]) is not None:
            raise Refusal(403, f"network access to {place} is denied: {reason}")

    async def _resolve(self, host: str, port: int, *, required: bool) -> list[str]:
        """The addresses that pass. The connection goes to these, never to the name again."""
        try:
            found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            if required:
                raise Refusal(502, f"cannot find {host}: {error}") from error
            return []
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        for address in addresses:
            if not is_public(address) and not is_named(self._private_hosts, host, port, address):
                problem = f"{host}:{port} is a private address that private_hosts does not name."
                self._denied(problem)
                raise Refusal(403, problem)
        return addresses

    def _outer_proxy(self, host: str, scheme: str) -> SplitResult | None:
        """The proxy that the host itself must use."""
        proxy, exempt = (
            self._host_env.get(name) or self._host_env.get(name.upper(), "")
            for name in (f"{scheme}_proxy", "no_proxy")
        )
        suffixes = [entry.strip().lstrip("*.").lower() for entry in exempt.split(",")]
        if not proxy or exempt == "*" or any(s and f".{host}".endswith(f".{s}") for s in suffixes):
            return None
        return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _parse(target: str, tunnel: bool) -> tuple[SplitResult, str, int]:
    with suppress(ValueError):
        url = urlsplit(f"http://{target}" if tunnel else target)
        host = (url.hostname or "").rstrip(".")
        if url.scheme == "http" and "@" not in url.netloc and re.fullmatch(r"[\w.:-]{1,253}", host):
            return url, host, url.port or (443 if tunnel else 80)
    raise Refusal(400, "the proxy takes CONNECT host:port, or a request for an http:// URL.")


async def _connect(addresses: Sequence[str], port: int, name: str) -> ByteStream:
    for address in addresses:
        with suppress(OSError), anyio.move_on_after(_CONNECT_LIMIT_S / min(len(addresses), 6)):
            return await anyio.connect_tcp(address, port)
    raise Refusal(502, f"cannot connect to {name}.")


async def _response(server: Wire) -> h11.Response:
    while isinstance(event := await server.next_event(), h11.InformationalResponse):
        pass
    if not isinstance(event, h11.Response):
        raise Refusal(502, "the server hung up.")
    return event


async def _forward(client: Wire, server: Wire, head: h11.Request) -> None:
    await server.send(head)
    await _relay_body(client, server)
    response = await _response(server)
    await client.start_reply(response.status_code, end_to_end(response.headers.raw_items()))
    await _relay_body(server, client)


async def _relay_body(sender: Wire, receiver: Wire) -> None:
    async for chunk in sender:
        await receiver.send(h11.Data(chunk))
    await receiver.send(h11.EndOfMessage())


async def _tunnel(client: Wire, server: Wire) -> None:
    async def pour(sender: Wire, receiver: Wire) -> None:
        if early := sender.http.trailing_data[0]:
            await receiver.stream.send(early)
        async for chunk in sender.stream:
            await receiver.stream.send(chunk)
        await receiver.stream.send_eof()

    async for _ in client:
        pass
    await client.send(h11.Response(status_code=200, headers=[], reason="OK"))
    async with task_group() as tasks:
        tasks.start_soon(pour, client, server)
        tasks.start_soon(pour, server, client)
