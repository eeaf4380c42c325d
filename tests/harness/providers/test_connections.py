"""HTTP, TLS and proxies, against small servers on loopback."""

import base64
import re
import socket
import ssl
import sys
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress

import anyio
import httpx2
import psutil
import pytest
import trustme
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.tls import TLSStream

from callboard.domain.errors import InvalidInput
from callboard.harness.providers import connections, link
from callboard.harness.providers.connections import Connections
from callboard.harness.providers.link import Dropped, LinkError, Silent, Unreachable
from tests.harness.providers.conftest import until

pytestmark = pytest.mark.anyio

CA = trustme.CA()
OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
UPLOAD = bytes(range(256)) * 2**16
HUNG_UP = (anyio.EndOfStream, anyio.IncompleteRead, anyio.BrokenResourceError, OSError)


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    CA.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    link.trust.cache_clear()
    yield
    link.trust.cache_clear()


@pytest.fixture(params=["http", "https"])
def scheme(request):
    return request.param


class Peer:
    """The server's end of a connection."""

    def __init__(self, stream, heads):
        self.stream, self.send, self._heads = stream, stream.send, heads
        self.incoming = BufferedByteReceiveStream(stream)

    async def head(self):
        self._heads.append((await self.incoming.receive_until(b"\r\n\r\n", 2**16)).decode())
        return self._heads[-1]

    async def body(self, head):
        return await self.incoming.receive_exactly(int(re.findall(r"length: (\d+)", head)[0]))

    async def request(self):
        return await self.body(await self.head())


class Server:
    def __init__(self, handle, scheme, names, ca):
        self.accepted = self.open = 0
        self.heads, self.names_asked = [], []
        self._handle, self._tls = handle, None
        if scheme == "https":
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.sni_callback = lambda _, name, __: self.names_asked.append(name)
            ca.issue_cert(*names).configure_cert(self._tls)

    async def serve(self, stream):
        self.accepted += 1
        self.open += 1
        async with stream:
            with suppress(*HUNG_UP):
                if self._tls:
                    stream = await TLSStream.wrap(
                        stream, ssl_context=self._tls, standard_compatible=False
                    )
                await self._handle(Peer(stream, self.heads))
        self.open -= 1


@asynccontextmanager
async def serving(handle, scheme="http", host="127.0.0.1", names=("127.0.0.1",), ca=CA):
    server = Server(handle, scheme, names, ca)
    listener = await anyio.create_tcp_listener(local_host=host)
    server.port = listener.extra(SocketAttribute.local_port)
    server.url = f"{scheme}://{host}:{server.port}"
    async with listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, server.serve)
        yield server
        group.cancel_scope.cancel()


def client(url):
    return aclosing(Connections(httpx2.URL(f"{url}/v1/chat?a=b")))


@asynccontextmanager
async def talking(handle, scheme):
    async with serving(handle, scheme) as server, client(server.url) as pool:
        yield server, pool


async def fetch(pool, body=b"{}", patience_s=10):
    response = await pool.post({}, body, patience_s)
    try:
        received = b""
        while chunk := await response.read():
            received += chunk
        return response.status, received
    finally:
        pool.release(response)


def answering(answer, *, hang_up=False, step=2**20):
    async def handle(peer):
        while True:
            await peer.request()
            for start in range(0, len(answer), step):
                await peer.send(answer[start : start + step])
            if hang_up:
                return

    return handle


def sockets_to(server):
    own = psutil.Process().net_connections()
    return [each for each in own if each.raddr and each.raddr.port == server.port]


@pytest.mark.parametrize("step", [1, 2**20])
@pytest.mark.parametrize(
    "answer",
    [
        HELLO,
        CHUNKED + b"2\r\nhe\r\n3;note=x\r\nllo\r\n0\r\nTrailer: x\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + HELLO,
        b"HTTP/1.1 200\ncontent-length: 5\n\nhello",
        OK + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n5 \r\nhello\r\n0\r\n\r\n",
    ],
)
async def test_a_framed_body_is_read_and_its_connection_is_used_again(scheme, answer, step):
    async with talking(answering(answer, step=step), scheme) as (server, pool):
        assert [await fetch(pool), await fetch(pool)] == [(200, b"hello")] * 2
    assert server.accepted == 1
    assert server.heads[0].startswith(
        f"POST /v1/chat?a=b HTTP/1.1\r\nhost: 127.0.0.1:{server.port}"
    )


@pytest.mark.parametrize("head", [OK, b"HTTP/1.0 200 OK\r\n"])
async def test_a_body_without_a_length_ends_with_its_connection(scheme, head):
    async with talking(answering(head + b"\r\nhello", hang_up=True), scheme) as (_, pool):
        assert [await fetch(pool), await fetch(pool)] == [(200, b"hello")] * 2


async def test_the_end_of_tls_ends_a_body_although_the_socket_stays_open():
    async def handle(peer):
        await peer.request()
        await peer.send(OK + b"\r\nhello")
        await peer.stream.unwrap()

    async with talking(handle, "https") as (_, pool):
        assert await fetch(pool) == (200, b"hello")


@pytest.mark.parametrize(
    "answer",
    [OK + b"Connection: close\r\n" + HELLO.removeprefix(OK), HELLO + HELLO, HELLO + b"junk"],
)
async def test_a_connection_that_is_closing_or_out_of_step_is_not_used_again(scheme, answer):
    async with talking(answering(answer), scheme) as (server, pool):
        assert [await fetch(pool), await fetch(pool)] == [(200, b"hello")] * 2
    assert server.accepted == 2


async def test_what_a_server_says_to_an_idle_connection_is_not_taken_for_an_answer(scheme):
    idle, said = anyio.Event(), anyio.Event()

    async def handle(peer):
        await answering(HELLO, hang_up=True)(peer)
        await idle.wait()
        await peer.send(b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n")
        said.set()

    async with talking(handle, scheme) as (_, pool):
        await fetch(pool)
        idle.set()
        await said.wait()
        assert await fetch(pool) == (200, b"hello")


async def test_an_idle_connection_closes_by_itself(scheme, monkeypatch):
    monkeypatch.setattr(connections, "_KEEP_ALIVE_S", 0.01)
    async with talking(answering(HELLO), scheme) as (server, pool):
        await fetch(pool)
        await until(lambda: server.open == 0)
        assert await fetch(pool) == (200, b"hello")


@pytest.mark.parametrize(
    "answer, words",
    [
        (b"", "hung up"),
        (OK, "hung up"),
        (HELLO[:-1], "hung up"),
        (CHUNKED + b"5\r\nhello\r\n", "hung up"),
        (CHUNKED + b"5\r\nhello\r\nzz\r\n", "not HTTP"),
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n", "not HTTP"),
    ],
)
async def test_a_cut_or_broken_answer_is_an_error(scheme, answer, words):
    async with talking(answering(answer, hang_up=True), scheme) as (server, pool):
        with pytest.raises(Dropped, match=words):
            await fetch(pool)
        assert (server.accepted, sockets_to(server)) == (1, [])


@pytest.mark.parametrize(
    "opening, filler",
    [
        (OK + b"Long: ", b"x"),
        (OK, b"Many: x\r\n"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (CHUNKED + b"0\r\n", b"Trailer: x\r\n"),
    ],
)
async def test_headers_without_end_are_refused(scheme, opening, filler):
    async def handle(peer):
        await peer.send(opening)
        while True:
            await peer.send(filler * 5000)

    async with talking(handle, scheme) as (_, pool):
        with pytest.raises(Dropped, match="bytes of headers"):
            await fetch(pool)


async def test_a_large_upload_arrives_whole_past_a_100_continue(scheme):
    async def handle(peer):
        head = await peer.head()
        await peer.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        if await peer.body(head) == UPLOAD:
            await peer.send(HELLO)

    async with talking(handle, scheme) as (_, pool):
        assert await fetch(pool, UPLOAD) == (200, b"hello")


async def test_a_refusal_in_the_middle_of_an_upload_is_heard(scheme):
    async def handle(peer):
        await peer.head()
        await peer.send(b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")

    async with talking(handle, scheme) as (server, pool):
        assert await fetch(pool, UPLOAD) == (413, b"no")
        assert sockets_to(server) == []


@pytest.mark.parametrize("body", [b"{}", UPLOAD], ids=["answer", "upload"])
async def test_a_server_that_does_nothing_times_out(scheme, body):
    async with talking(lambda peer: anyio.sleep_forever(), scheme) as (server, pool):
        with pytest.raises(Silent):
            await fetch(pool, body, patience_s=0.05)
        assert sockets_to(server) == []


async def test_a_slow_reader_holds_the_server_back_and_does_not_time_out(scheme, fast_forward):
    sent = 0

    async def handle(peer):
        nonlocal sent
        await peer.request()
        await peer.send(OK + b"\r\n")
        while sent < 64 * 2**20:
            await peer.send(bytes(2**20))
            sent += 2**20

    async with talking(handle, scheme) as (_, pool):
        response = await pool.post({}, b"{}", 20)
        received = len(await response.read())
        fast_forward(21)
        await anyio.sleep(0.5)
        assert sent < 32 * 2**20
        while chunk := await response.read():
            received += len(chunk)
        pool.release(response)
    assert received == 64 * 2**20


async def test_a_reader_whose_socket_is_never_empty_can_be_cancelled():
    ours, theirs = socket.socketpair()
    busy, reads = link.Link(ours), 0
    with theirs, anyio.CancelScope() as scope:
        while reads < 100:
            theirs.send(b"x")
            await busy.receive()
            reads += 1
            if reads == 5:
                scope.cancel()
    busy.close()
    assert reads == 5


async def test_a_cancellation_at_any_step_leaves_no_socket(scheme):
    async def handle(peer):
        await peer.request()
        await peer.send(CHUNKED + b"5\r\nhello\r\n")
        await peer.incoming.receive()

    async with talking(handle, scheme) as (server, pool):
        steps = 0
        while len(server.heads) < 10:
            steps += 1
            async with anyio.create_task_group() as group:
                group.start_soon(fetch, pool)
                for _ in range(steps):
                    await anyio.lowlevel.checkpoint()
                group.cancel_scope.cancel()
            assert sockets_to(server) == []


@pytest.mark.parametrize("body", [b"{}", UPLOAD], ids=["answer", "upload"])
async def test_closing_the_pool_fails_a_request_in_flight_without_a_retry(scheme, body):
    async def handle(peer):
        await answering(HELLO, hang_up=True)(peer)
        await peer.head()
        await pool.aclose()
        await anyio.sleep_forever()

    async with talking(handle, scheme) as (server, pool):
        await fetch(pool)
        with pytest.raises(LinkError, match="closed"):
            await fetch(pool, body)
        assert (server.accepted, sockets_to(server)) == (1, [])


async def test_thousands_of_streams_are_open_at_once():
    resource = pytest.importorskip("resource")
    streams, everyone, answers = 2100, anyio.Event(), []

    async def handle(peer):
        body = await peer.request()
        await peer.send(OK + b"\r\n")
        if len(server.heads) == streams:
            everyone.set()
        await everyone.wait()
        await peer.send(body)

    async def ask(number):
        answers.append(await fetch(pool, b"%d" % number, 60) == (200, b"%d" % number))

    async with AsyncExitStack() as stack:
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4 * streams), limits[1]))
        server, pool = await stack.enter_async_context(talking(handle, "http"))
        async with anyio.create_task_group() as group:
            for number in range(streams):
                group.start_soon(ask, number)
    assert answers == [True] * streams


async def test_the_host_is_named_in_the_handshake():
    async with (
        serving(answering(HELLO), "https", "localhost", ["localhost"]) as server,
        client(server.url) as pool,
    ):
        assert await fetch(pool) == (200, b"hello")
    assert server.names_asked == ["localhost"]


@pytest.mark.parametrize("flaw", ["name", "issuer", "system store"])
async def test_nothing_is_sent_to_a_server_with_a_bad_certificate(flaw, monkeypatch):
    if flaw == "system store":
        monkeypatch.delenv("SSL_CERT_FILE")
        monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    options = {"name": {"names": ["other.test"]}, "issuer": {"ca": trustme.CA()}}.get(flaw, {})
    async with serving(answering(HELLO), "https", **options) as server, client(server.url) as pool:
        with pytest.raises(Unreachable, match="certificate"):
            await fetch(pool)
        assert (server.heads, sockets_to(server)) == ([], [])


async def test_a_missing_file_of_certificates_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    async with talking(answering(HELLO), "https") as (_, pool):
        with pytest.raises(Unreachable, match="SSL_CERT_FILE"):
            await fetch(pool)


def tunnel_to(server):
    async def pump(source, sink, scope):
        with suppress(*HUNG_UP):
            async for data in source:
                await sink.send(data)
        scope.cancel()

    async def handle(peer):
        await peer.head()
        async with await anyio.connect_tcp("127.0.0.1", server.port) as far:
            await peer.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
            async with anyio.create_task_group() as group:
                group.start_soon(pump, peer.incoming, far, group.cancel_scope)
                group.start_soon(pump, far, peer, group.cancel_scope)

    return handle


LOGIN = "proxy-authorization: Basic " + base64.b64encode(b"me:p@ss").decode()


async def test_https_goes_through_a_tunnel_and_the_login_stays_with_the_proxy(scheme, monkeypatch):
    answer = OK + b"Content-Length: 300000\r\n\r\n" + UPLOAD[:300_000]
    async with (
        serving(answering(answer), "https", names=["models.test"]) as server,
        serving(tunnel_to(server), scheme) as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//me:p%40ss@"))
        async with client("https://models.test") as pool:
            for _ in range(2):
                assert await fetch(pool, UPLOAD[:300_000]) == (200, UPLOAD[:300_000])
        async with client("https://other.test") as pool:
            with pytest.raises(Unreachable, match="certificate"):
                await fetch(pool)
    assert proxy.heads[0] == f"CONNECT models.test:443 HTTP/1.1\r\nhost: models.test:443\r\n{LOGIN}"
    assert server.names_asked == ["models.test", "other.test"]
    assert "proxy" not in "".join(server.heads)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_plain_http_is_handed_to_the_proxy(variable, monkeypatch):
    async with serving(answering(HELLO)) as proxy:
        monkeypatch.setenv(variable, f"me:p%40ss@127.0.0.1:{proxy.port}")
        async with client("http://models.test:81") as pool:
            assert await fetch(pool) == (200, b"hello")
    assert proxy.heads[0].startswith("POST http://models.test:81/v1/chat?a=b HTTP/1.1\r\n")
    assert LOGIN in proxy.heads[0]


async def test_a_proxy_that_refuses_is_named(monkeypatch):
    async def handle(peer):
        await peer.head()
        await peer.send(b"HTTP/1.1 407 Who?\r\nContent-Length: 0\r\n\r\n")

    async with serving(handle) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        async with client("https://models.test") as pool:
            with pytest.raises(Unreachable, match="proxy answered 407"):
                await fetch(pool)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
@pytest.mark.parametrize("no_proxy, proxied", [("other.test", 1), ("other.test, 127.0.0.2", 0)])
async def test_no_proxy_exempts_a_host(no_proxy, proxied, monkeypatch):
    async with (
        serving(answering(HELLO), host="127.0.0.2") as server,
        serving(answering(HELLO)) as proxy,
    ):
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", no_proxy)
        async with client(server.url) as pool:
            await fetch(pool)
    assert (proxy.accepted, server.accepted) == (proxied, 1 - proxied)


@pytest.mark.parametrize("setting", ["socks5://me:secret@127.0.0.1:1", "http://me:secret@:x"])
async def test_a_proxy_setting_that_cannot_work_is_refused_and_not_shown(setting, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", setting)
    with pytest.raises(InvalidInput, match="HTTPS_PROXY") as caught:
        client("https://models.test")
    assert "secret" not in str(caught.value)
