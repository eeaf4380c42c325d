"""Git's smart HTTP (gitprotocol-http(5)). A fetch passes; a push is put to the guardrails."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import unquote

import h11

from callboard.isolation.assignment import Ask
from callboard.isolation.broker import Broker
from callboard.isolation.child import Child, Pipe
from callboard.isolation.disk import search_path
from callboard.isolation.gateway.push import read_push
from callboard.isolation.gateway.wire import Refusal, Wire, header
from callboard.isolation.tasks import task_group

if TYPE_CHECKING:
    from callboard.isolation.site import Site

_REQUESTS = {
    (b"GET", "info/refs?service=git-upload-pack"),
    (b"GET", "info/refs?service=git-receive-pack"),
    (b"POST", "git-upload-pack"),
    (b"POST", "git-receive-pack"),
}
_PASSED_ON = (b"content-type", b"content-encoding", b"accept", b"git-protocol", b"user-agent")
_SILENCE_LIMIT_S = 600


class GitRoute:
    """`upstreams` maps a repo's name to its remote. No other remote can be reached this way."""

    def __init__(
        self, site: "Site", upstreams: Mapping[str, str], broker: Broker, ask: Ask
    ) -> None:
        self._site = site
        self._upstreams = upstreams
        self._broker = broker
        self._ask = ask

    async def __call__(self, wire: Wire, request: h11.Request, target: str) -> None:
        name, _, action = target.partition("/")
        upstream = self._upstreams.get(unquote(name))
        if upstream is None or (request.method, action) not in _REQUESTS:
            raise Refusal(404, "this run has no such remote, or that is not a fetch or a push.")
        if action == "git-receive-pack" and not await self._may_push(wire, request, upstream):
            return
        if upstream.startswith("/"):
            await self._serve_local(wire, request, upstream, action)
        else:
            await self._forward(wire, request, upstream, action)

    async def _may_push(self, wire: Wire, request: h11.Request, upstream: str) -> bool:
        """If not, the request has been answered."""
        if header(request, b"content-encoding"):
            raise Refusal(400, "a push must not be compressed, so that its refs can be read.")
        push = await read_push(wire)
        report = b""  # Before a large push, git tries the way with an empty one.
        if push.updates:
            detail = f"{upstream}: {', '.join(map(str, push.updates))}"
            if (reason := await self._ask("gitPush", detail)) is None:
                return True
            report = push.refusal(f"denied: {reason}")
        await wire.reply(200, report, [(b"content-type", b"application/x-git-receive-pack-result")])
        return False

    async def _forward(self, wire: Wire, request: h11.Request, upstream: str, action: str) -> None:
        import httpx2

        headers = [(name, value) for name, value in request.headers if name in _PASSED_ON]
        async with self._broker.access(upstream, write="receive-pack" in action) as authorization:
            if authorization:
                headers.append((b"authorization", authorization.encode()))
            try:
                async with self._site.http.stream(
                    request.method.decode(),
                    f"{upstream}/{action}",
                    headers=headers,
                    content=wire if request.method == b"POST" else None,
                    timeout=httpx2.Timeout(_SILENCE_LIMIT_S, connect=30),
                ) as reply:
                    if reply.status_code != 200:
                        raise _refusal(upstream, reply.status_code, bool(authorization))
                    kind = reply.headers.get("content-type", "").encode()
                    await wire.start_reply(200, [(b"content-type", kind)])
                    async for chunk in reply.aiter_bytes():
                        await wire.send(h11.Data(chunk))
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                raise Refusal(502, f"cannot reach {upstream} ({type(error).__name__}).") from error
        await wire.send(h11.EndOfMessage())

    async def _serve_local(self, wire: Wire, request: h11.Request, path: str, action: str) -> None:
        """A remote on this machine is served by git's own CGI program."""
        resource, _, query = action.partition("?")
        env = {
            "PATH": os.pathsep.join(search_path(self._site.env)),
            "GIT_PROJECT_ROOT": path,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "callboard",
            "REQUEST_METHOD": request.method.decode(),
            "PATH_INFO": f"/{resource}",
            "QUERY_STRING": query,
            "CONTENT_TYPE": os.fsdecode(header(request, b"content-type")),
            "HTTP_CONTENT_ENCODING": os.fsdecode(header(request, b"content-encoding")),
            "HTTP_GIT_PROTOCOL": os.fsdecode(header(request, b"git-protocol")),
        }
        child = Child(["git", "http-backend"], env=env, cwd="/", interactive=True)
        async with child, task_group() as tasks:
            tasks.start_soon(_feed, wire, child.stdin)
            tasks.start_soon(child.stderr.drain)
            output = b""
            while b"\r\n\r\n" not in output and (chunk := await child.stdout.receive()):
                output += chunk
            head, _, chunk = output.partition(b"\r\n\r\n")
            fields = dict(line.partition(b": ")[::2] for line in head.split(b"\r\n"))
            if b"Status" in fields or b"Content-Type" not in fields:
                raise Refusal(502, f"{path} is not a git repository that can be served.")
            await wire.start_reply(200, [(b"content-type", fields[b"Content-Type"])])
            await wire.send(h11.Data(chunk))
            while chunk := await child.stdout.receive():
                await wire.send(h11.Data(chunk))
            await child.wait()
        await wire.send(h11.EndOfMessage())


def _refusal(upstream: str, status: int, had_token: bool) -> Refusal:
    advice = ""
    if 300 <= status < 400:
        advice = " It has moved; set the repo's remote to its new address."
    elif status in (401, 403, 404) and not had_token:
        advice = " There is no forge token for it: set up a GitHub App, or GITHUB_TOKEN as owner."
    # Never 401, or git would ask for a password.
    return Refusal(403 if status < 500 else 502, f"{upstream} answered {status}.{advice}")


async def _feed(wire: Wire, pipe: Pipe) -> None:
    with suppress(BrokenPipeError):
        async for chunk in wire:
            await pipe.send(chunk)
    pipe.close()
