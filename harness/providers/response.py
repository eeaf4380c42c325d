"""One exchange of HTTP/1.1 over a link. llhttp does the parsing."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from callboard.harness.providers.link import Dropped, Link

MAX_HEAD_BYTES: Final = 100 * 2**10


def request_head(method: str, target: str, headers: Mapping[str, str]) -> bytes:
    """The caller has checked that no value holds a line break."""
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode("ascii")


class Response:
    """The answer to one request. The `on_` names are the parser's callbacks."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.status = 0
        self.headers: dict[str, str] = {}
        self.reusable = False
        self._sent = self._whole = False
        self._fault: str | None = None
        self._pieces: list[bytes] = []
        self._bytes_without_body = 0
        self.on_body = self._pieces.append
        self._parser = HttpResponseParser(self)
        # These forms are dangerous only to a proxy that passes them on.
        self._parser.set_dangerous_leniencies(
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    async def ask(self, request: bytes) -> None:
        """Send the request, and read as far as the final status and its headers."""
        with suppress(Dropped):  # A server that refuses an upload may have said why.
            await self.link.send(request)
            self._sent = True
        while not self.status:
            self._feed(await self.link.receive())
            if self._fault and not self.status:
                raise Dropped(self._fault)

    async def read(self) -> bytes:
        """Give the next bytes of the body, or none at its end."""
        pieces = self._pieces
        while not pieces:
            if self._whole:
                return b""
            if self._fault:
                raise Dropped(self._fault)
            self._feed(await self.link.receive())
        body = b"".join(pieces)
        pieces.clear()
        return body

    def release(self) -> None:
        """Break the cycle with the parser, so that no garbage collection is needed."""
        del self._parser

    def _feed(self, data: bytes) -> None:
        if not data:
            chunked = "chunked" in self.headers.get("transfer-encoding", "").lower()
            self._whole = bool(self.status) and not (chunked or "content-length" in self.headers)
            self._fault = "the server hung up before the end of its answer"
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self._fault = f"the answer is not HTTP/1.1 ({error})"
            self.reusable = False
        if self._pieces:
            self._bytes_without_body = 0
        else:
            self._bytes_without_body += len(data)
            if self._bytes_without_body > MAX_HEAD_BYTES:
                self._fault = f"the server sent over {MAX_HEAD_BYTES:,} bytes of headers"

    def on_message_begin(self) -> None:
        if self._whole:
            raise Dropped("a second answer")  # This stops the parser.
        self.headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self._whole = True
            self.reusable = self._sent and self._parser.should_keep_alive()
