"""One TCP connection, with its layers of TLS and its patience."""

import math
import socket
import ssl
from functools import cache
from typing import Final, Self

import anyio
import httpx2
from anyio.abc import SocketAttribute

from callboard.harness.providers.loops import Cancel, loop_for

_WRITE_BYTES: Final = 256 * 2**10
_RECORD_BYTES: Final = 16 * 2**10  # The most that TLS puts in one record.


class LinkError(Exception):
    """The exchange with a server failed below the level of its answer."""


class Unreachable(LinkError):
    """No connection was made."""


class Silent(LinkError):
    """The server neither sent nor took a byte for too long."""


class Dropped(LinkError):
    """The server broke the connection, or the rules of HTTP."""


@cache
def trust() -> ssl.SSLContext:
    try:
        context = httpx2.create_ssl_context()
    except OSError as error:
        raise Unreachable(f"SSL_CERT_FILE names no file of certificates ({error})") from None
    context.set_alpn_protocols(["http/1.1"])
    return context


class _Tls:
    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self.incoming, self.outgoing, server_hostname=host)
        self.ended = False

    def encrypt(self, data: bytes | memoryview) -> bytes:
        self.session.write(data)
        return self.outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        """Give all the whole records, so that only the socket is left to wait for."""
        incoming = self.incoming
        incoming.write(data)
        plain = b""
        try:
            while incoming.pending:
                if not (record := self.session.read(_RECORD_BYTES)):
                    self.ended = True
                    break
                plain += record
        except ssl.SSLWantReadError:
            pass
        return plain


class Link:
    """Bytes to and from a server, for one task at a time. After any exception, close it.

    A read only notes when it began to wait. One timer looks at that note, and closes the link if
    the wait is too long. Nothing is read ahead, so a slow reader slows the server.
    """

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._loop = loop_for(sock)
        self._layers: list[_Tls] = []  # Two, through a proxy that is itself reached by TLS.
        self._ended = False
        self._closed: type[LinkError] | None = None
        self._patience_s = self._waiting_since = self._check_at = math.inf
        self._cancel_check: Cancel | None = None

    @classmethod
    async def connect(cls, host: str, port: int) -> Self:
        """anyio races the host's addresses. The link takes over the socket that won."""
        stream = await anyio.connect_tcp(host, port)
        try:
            fileno = stream.extra(SocketAttribute.raw_socket).fileno()
            link = cls(socket.socket(fileno=socket.dup(fileno)))
        except BaseException:
            await anyio.aclose_forcefully(stream)
            raise
        try:
            await stream.aclose()
        except BaseException:
            link.close()
            raise
        return link

    async def start_tls(self, host: str) -> None:
        # Some systems' stores of certificates block.
        layer = await anyio.to_thread.run_sync(_Tls, trust(), host)
        while True:
            try:
                layer.session.do_handshake()
                break
            except ssl.SSLWantReadError:
                await self.send(layer.outgoing.read())
            if not (data := await self.receive()):
                raise Dropped("the server hung up during the TLS handshake")
            layer.incoming.write(data)
        await self.send(layer.outgoing.read())
        self._layers.append(layer)

    async def send(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _WRITE_BYTES):
                await anyio.lowlevel.checkpoint()
                piece = memoryview(data)[start : start + _WRITE_BYTES]
                for layer in reversed(self._layers):
                    piece = memoryview(layer.encrypt(piece))
                while piece:
                    try:
                        piece = piece[self._socket.send(piece) :]
                    except BlockingIOError:
                        self._waiting_since = self._loop.now()
                        await anyio.wait_writable(self._socket)
                        self._waiting_since = math.inf
        except (OSError, anyio.ClosedResourceError) as error:
            raise self._failure(error) from None

    async def receive(self) -> bytes:
        """Give the next bytes, or none once the server has ended the connection."""
        loop = self._loop
        while not self._ended:
            self._waiting_since = loop.now()
            try:
                data = await loop.receive()
                self._waiting_since = math.inf
                if not data or self._closed:
                    break
                for layer in self._layers:
                    data = layer.decrypt(data)
                    self._ended |= layer.ended
            except BlockingIOError:
                continue
            except (OSError, ValueError, anyio.ClosedResourceError) as error:
                raise self._failure(error) from None
            if data:
                return data
        if self._closed:
            raise self._failure(None)
        return b""

    def rest(self, limit_s: float) -> None:
        """Lie idle, and close unless `wake` comes within the limit."""
        self.wake(limit_s)
        self._waiting_since = self._loop.now()

    def wake(self, patience_s: float) -> None:
        """From now on, fail with `Silent` after one wait of that length."""
        self._patience_s, self._waiting_since = patience_s, math.inf
        if not self._closed and self._loop.now() + patience_s < self._check_at:
            self._check()

    def is_quiet(self) -> bool:
        """False if it is closed, or if the server has hung up or spoken out of turn."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError) and not self._ended
        return False

    def close(self, why: type[LinkError] = LinkError) -> None:
        """Whoever waits on the link, or uses it later, gets `why`."""
        if self._closed:
            return
        self._closed, self._ended = why, True
        self._layers.clear()
        self._stop_checking()
        with self._socket:
            self._loop.forget()

    def _check(self) -> None:
        self._stop_checking()
        now = self._loop.now()
        self._check_at = min(self._waiting_since, now) + self._patience_s
        if self._check_at <= now:
            self.close(Silent)
        else:
            self._cancel_check = self._loop.call_at(self._check_at, self._check)

    def _stop_checking(self) -> None:
        if self._cancel_check is not None:
            self._cancel_check()
            self._cancel_check = None

    def _failure(self, cause: Exception | None) -> LinkError:
        return self._closed("it was closed") if self._closed else Dropped(str(cause))
