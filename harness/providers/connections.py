"""Kept-alive connections to one server, through a proxy if the environment names one."""

import base64
import urllib.request
from typing import Final

import anyio
import httpx2

from callboard.domain.errors import InvalidInput
from callboard.harness.providers.link import Dropped, Link, LinkError, Unreachable
from callboard.harness.providers.response import Response, request_head

_KEEP_ALIVE_S: Final = 50.0
_CONNECT_TIMEOUT_S: Final = 30.0
_PORTS: Final = {"http": 80, "https": 443}


def _proxy_for(url: httpx2.URL) -> httpx2.URL | None:
    if url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.host):
        return None
    proxies = urllib.request.getproxies()
    if not (setting := proxies.get(url.scheme) or proxies.get("all")):
        return None
    # The message leaves the value out: it can hold a password.
    wrong = f"{url.scheme.upper()}_PROXY or ALL_PROXY must be an http:// or https:// URL."
    try:
        proxy = httpx2.URL(setting if "://" in setting else f"http://{setting}")
    except httpx2.InvalidURL:
        raise InvalidInput(wrong) from None
    if proxy.scheme not in _PORTS or not proxy.host or (proxy.port or 0) > 65535:
        raise InvalidInput(wrong)
    return proxy


def _login(proxy: httpx2.URL) -> dict[str, str]:
    if not proxy.userinfo:
        return {}
    token = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    return {"proxy-authorization": f"Basic {token}"}


class Connections:
    """A stack of idle links: the one that was used last is the likeliest to be alive."""

    def __init__(self, url: httpx2.URL) -> None:
        self._url = url
        self._proxy = proxy = _proxy_for(url)
        self._target = url.raw_path.decode()
        self._headers = {"host": url.netloc.decode()}
        if proxy and url.scheme == "http":
            self._target = f"http://{url.netloc.decode()}{self._target}"
            self._headers |= _login(proxy)
        self._idle: list[Link] = []
        self._busy: set[Link] = set()

    async def post(self, headers: dict[str, str], body: bytes, idle_timeout_s: float) -> Response:
        """Send a request, or raise `LinkError`. The caller must `release` the response."""
        return await self.request("POST", "", headers, body, idle_timeout_s, resend=True)

    async def request(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        body: bytes,
        idle_timeout_s: float,
        *,
        resend: bool,
    ) -> Response:
        """`path` is added to the URL. Without `resend`, the request goes out at most once."""
        headers = self._headers | headers | {"content-length": str(len(body))}
        request = request_head(method, self._target + path, headers) + body
        while self._idle:
            link = self._idle.pop()
            if not link.is_quiet():
                link.close()
                continue
            try:
                return await self._ask(link, request, idle_timeout_s)
            except Dropped:
                if not resend:
                    raise
                break  # The server closed the connection just as the request set out.
        return await self._ask(await self._open(), request, idle_timeout_s)

    def release(self, response: Response) -> None:
        link = response.link
        response.release()
        self._busy.discard(link)
        if response.reusable:
            link.rest(_KEEP_ALIVE_S)
            self._idle.append(link)
        else:
            link.close()

    async def aclose(self) -> None:
        for link in (*self._busy, *self._idle):
            link.close()
        self._idle.clear()

    async def _ask(self, link: Link, request: bytes, idle_timeout_s: float) -> Response:
        response = Response(link)
        self._busy.add(link)
        try:
            link.wake(idle_timeout_s)
            await response.ask(request)
        except BaseException:
            self.release(response)
            raise
        return response

    async def _open(self) -> Link:
        url, first = self._url, self._proxy or self._url
        link = None
        try:
            with anyio.fail_after(_CONNECT_TIMEOUT_S):
                link = await Link.connect(first.raw_host.decode(), _port(first))
                if first.scheme == "https":
                    await link.start_tls(first.raw_host.decode())
                if self._proxy and url.scheme == "https":
                    await self._tunnel(link, self._proxy)
                    await link.start_tls(url.raw_host.decode())
        except BaseException as error:
            if link is not None:
                link.close()
            if isinstance(error, OSError | LinkError | UnicodeError):
                raise Unreachable(str(error) or f"no answer in {_CONNECT_TIMEOUT_S:g} s") from None
            raise
        return link

    async def _tunnel(self, link: Link, proxy: httpx2.URL) -> None:
        host = self._url.raw_host.decode()
        authority = f"[{host}]:{_port(self._url)}" if ":" in host else f"{host}:{_port(self._url)}"
        response = Response(link)
        await response.ask(request_head("CONNECT", authority, {"host": authority} | _login(proxy)))
        response.release()
        if response.status >= 300:
            raise Unreachable(f"the proxy answered {response.status}")


def _port(url: httpx2.URL) -> int:
    return url.port or _PORTS[url.scheme]
