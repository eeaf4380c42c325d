"""One model call over HTTP, whatever the wire format."""

import copy
import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, Final, Self

import anyio
import msgspec

from callboard.domain.credential import Credential
from callboard.domain.errors import InvalidInput
from callboard.domain.history import AssistantMessage, Sealed
from callboard.domain.model import FailureKind, ModelError, Part, Request
from callboard.harness.providers import check_limits
from callboard.harness.providers.access import Access, Endpoint
from callboard.harness.providers.failures import ServerError, printable
from callboard.harness.providers.link import LinkError, Silent, Unreachable
from callboard.harness.providers.reply import Reply
from callboard.harness.providers.response import Response
from callboard.harness.providers.sse import EventSplitter
from callboard.harness.providers.transcript import Json, Transcript

MAX_STREAM_BYTES: Final = 128 * 2**20
_MAX_ERROR_BYTES: Final = 64 * 2**10
_KEEP_ALIVE_PATIENCE: Final = 3  # Keep-alives alone hold a stream for this many idle time-outs.
_LAST_BYTES_S: Final = 0.25
_HEADERS: Final = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",
    "user-agent": "callboard",
}
_BAD_REASONING: Final = re.compile(
    r"signature.{0,20}thinking|thinking.{0,80}cannot be modified|invalid.{0,20}redacted_thinking"
    r"|encrypted[_ ]content|of type 'reasoning'|(invalid|corrupted) thought signature"
    r"|reasoning\w*.{0,40}(unsupported|not permitted)|extra inputs.{0,80}reasoning",
    re.IGNORECASE,
)
_BINDS_REASONING: Final = "bindsReasoning"


class HttpModel(ABC):
    """A provider. It makes one attempt per call, and leaves retries to the turn.

    Without `base_url` and `api_key` it uses the usual variables. A runtime calls a copy that uses
    the runtime's connections. Whoever calls `stream` directly must call `aclose`.
    """

    prefix: ClassVar[str]
    vendor: ClassVar[str]
    path: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    transcript: ClassVar[type[Transcript]]
    # What a server may turn down although the format allows it, by the words that it uses.
    known_quirks: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        idle_timeout_s: float | None = None,
    ) -> None:
        check_limits(idle_timeout_s)
        self.model = model
        self._base_url = base_url
        self._api_key = api_key
        self._headers = {name.lower(): value.strip() for name, value in (headers or {}).items()}
        for name, value in self._headers.items():
            if not re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{value}", re.ASCII):
                raise InvalidInput(f"The header {name!r} has characters that HTTP does not allow.")
        self._idle_timeout_s = idle_timeout_s
        self._quirks: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return f"{self.prefix}:{self.model}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"

    @cached_property
    def endpoint(self) -> Endpoint:
        return Access(os.environ).endpoint(self.vendor, self.path, self._base_url, self._api_key)

    @property
    def origin(self) -> str:
        """Marks the reasoning state that this model made."""
        return f"{self.name}@{self.endpoint.url.host}"

    def through_access(self, access: Access) -> Self:
        """Return a copy that uses the connections, credentials and bounds of `access`."""
        bound = copy.copy(self)
        bound.endpoint = access.endpoint(self.vendor, self.path, self._base_url, self._api_key)
        return bound

    async def aclose(self) -> None:
        if "endpoint" in vars(self):
            await self.endpoint.connections.aclose()

    @abstractmethod
    def fields(self, request: Request, quirks: frozenset[str]) -> Json:
        """The request's body, except for the model and the history."""

    @abstractmethod
    def reply(self, request: Request) -> Reply[Any]: ...

    def headers(self, credential: Credential | None) -> dict[str, str]:
        return {"authorization": f"Bearer {credential.secret}"} if credential else {}

    def all_headers(self, credential: Credential | None) -> dict[str, str]:
        return _HEADERS | self.headers(credential) | self._headers

    async def stream(self, request: Request) -> AsyncGenerator[Part, None]:
        endpoint = self.endpoint
        idle_timeout_s = self._idle_timeout_s or endpoint.idle_timeout_s
        reply = self.reply(request)
        parts = reply.parts
        credential = failure = None
        succeeded = False
        ticket = await endpoint.throttle.acquire(request.workspace)
        try:
            transcript = self._transcript(request)
            credential = await endpoint.credential()
            response = await endpoint.connections.post(
                self.all_headers(credential),
                self._body(request, transcript),
                idle_timeout_s,
            )
            try:
                if response.status != 200:
                    raise await read_error(response)
                reader = _Reader(reply, idle_timeout_s)
                while chunk := await response.read():
                    reader.feed(chunk)
                    for part in parts:
                        yield part
                    parts.clear()
                    if reply.ended:
                        await _drain(response)
                        break
                else:
                    reader.close()
            except LinkError:
                if reply.stop_reason is None:
                    raise
            finally:
                endpoint.connections.release(response)
            reply.finish()
            succeeded = True
        except ServerError as error:
            failure = self._judge(error, request, transcript, credential)
            if error.status == 429 and failure.kind == "transient":
                endpoint.throttle.tighten(ticket, error.retry_after_s)
        except LinkError as error:
            failure = self._failure(*self.describe(error, idle_timeout_s), credential)
        except ModelError as error:
            failure = self._failure(str(error), error.code, credential, error.kind)
        finally:
            endpoint.throttle.release(succeeded=succeeded)
        for part in parts:  # A failed call still has its usage.
            yield part
        if failure is not None:
            raise failure  # Outside the handlers, so that it holds no cause that knows the key.

    def _transcript(self, request: Request) -> Transcript:
        known: Transcript | None = request.memo.get(self.origin)
        if known is not None and known.quirks == self._quirks:
            return known
        # A new memo means a new prompt, under which bound reasoning state is void.
        void = len(request.messages) if _BINDS_REASONING in self._quirks else 0
        return self._restart(request, known.unsealed if known else void)

    def _restart(self, request: Request, unsealed: int) -> Transcript:
        fresh = request.memo[self.origin] = self.transcript(self.origin, self._quirks, unsealed)
        return fresh

    def _body(self, request: Request, transcript: Transcript) -> bytes:
        settings = request.settings
        fields = {"model": self.model, "stream": True, **self.fields(request, transcript.quirks)}
        if settings.temperature is not None:
            fields["temperature"] = settings.temperature
        fields.update(settings.extra_body)
        opening = fields.pop(self.history_field, None)
        try:
            head = msgspec.json.encode(fields)[:-1]
            first = msgspec.json.encode(opening)[1:-1] + b"," if opening else b""
        except (TypeError, ValueError) as error:
            raise ModelError(f"the prompt or a setting is not JSON: {error}", "refused") from None
        try:
            old, recent = transcript.encode(request.messages)
        except (TypeError, ValueError) as error:
            raise ModelError(f"a message is not JSON: {error}", "rejected") from None
        return b"".join((head, b',"%b":[' % self.history_field.encode(), first, old, recent, b"]}"))

    def _judge(
        self, error: ServerError, request: Request, sent: Transcript, credential: Credential | None
    ) -> ModelError:
        kind = error.kind(attached=_newest_has_attachment(request))
        retry_after_s = error.retry_after_s
        if error.status in (400, 422) and kind != "tooLong" and self._adapt(error, request, sent):
            kind, retry_after_s = "transient", 0.0
        return self.refusal(error, credential, kind, retry_after_s)

    def refusal(
        self,
        error: ServerError,
        credential: Credential | None,
        kind: FailureKind,
        retry_after_s: float | None = None,
    ) -> ModelError:
        """A server's error, in words that name the credential's source and never the secret."""
        message = f"error {error.status}: {error.message}"
        if error.status in (401, 403) and kind == "refused":
            whose = f"the credential from {credential.source}" if credential else "a call"
            hint = "" if credential else f" without a key (set {self.vendor.upper()}_API_KEY)"
            message = f"the server refused {whose}{hint}; {message}"
        return self._failure(message, error.code, credential, kind, retry_after_s)

    def _adapt(self, error: ServerError, request: Request, sent: Transcript) -> bool:
        """Learn from a complaint about something that can be left out. True if that is news."""
        for quirk, words in self.known_quirks.items():
            if quirk not in sent.quirks and re.search(words, error.words, re.IGNORECASE):
                self._quirks |= {quirk}
                return True
        sealed = any(
            isinstance(part, Sealed) and part.origin == self.origin
            for item in request.messages[sent.unsealed :]
            if isinstance(item, AssistantMessage)
            for part in item.parts
        )
        if not (sealed and _BAD_REASONING.search(error.words)):
            return False
        if "bound to a different conversation" in error.words:
            self._quirks |= {_BINDS_REASONING}
        self._restart(request, len(request.messages))
        return True

    def describe(self, error: LinkError, idle_timeout_s: float) -> tuple[str, str]:
        host = self.endpoint.url.netloc.decode()
        if isinstance(error, Silent):
            return f"{host} was silent for {idle_timeout_s:g} s.", "idleTimeout"
        if isinstance(error, Unreachable):
            return f"cannot connect to {host}: {error}", "unreachable"
        return f"the connection to {host} broke: {error}", "cut"

    def _failure(
        self,
        message: str,
        code: str | None,
        credential: Credential | None,
        kind: FailureKind = "transient",
        retry_after_s: float | None = None,
    ) -> ModelError:
        return ModelError(
            f"{self.name}: {printable(message, credential)}",
            kind,
            code=code and printable(code, credential),
            retry_after_s=retry_after_s,
        )


class _Reader:
    """Feeds a body to a reply, within the limits of size and patience."""

    def __init__(self, reply: Reply[Any], idle_timeout_s: float) -> None:
        self._reply = reply
        self._events = EventSplitter()
        self._room = MAX_STREAM_BYTES
        self._patience_s = idle_timeout_s * _KEEP_ALIVE_PATIENCE
        self._stalled_at: float | None = None

    def feed(self, chunk: bytes) -> None:
        self._room -= len(chunk)
        if self._room < 0:
            message = f"the reply went on past {MAX_STREAM_BYTES:,} bytes."
            raise ModelError(message, "refused", code="outputLimit")
        reply = self._reply
        progress = reply.progress
        for data in self._events.feed(chunk):
            reply.feed(data)
        if reply.progress != progress:
            self._stalled_at = None
        elif self._stalled_at is None:
            self._stalled_at = anyio.current_time()
        elif anyio.current_time() - self._stalled_at > self._patience_s:
            message = f"the server sent only keep-alives for {self._patience_s:g} s."
            raise ModelError(message, code="idleTimeout")

    def close(self) -> None:
        for data in self._events.close():
            self._reply.feed(data)


async def _drain(response: Response) -> None:
    """Read to the end of the body, so that the connection can be used again."""
    with anyio.move_on_after(_LAST_BYTES_S), suppress(LinkError):
        while await response.read():
            pass


async def read_error(response: Response) -> ServerError:
    body = bytearray()
    with anyio.move_on_after(10), suppress(LinkError):
        while chunk := await response.read():
            body += chunk
            if len(body) > _MAX_ERROR_BYTES:
                break
    return ServerError.from_response(response.status, response.headers, bytes(body))


def _newest_has_attachment(request: Request) -> bool:
    for item in reversed(request.messages):
        if isinstance(item, AssistantMessage):
            break
        if item.attachments:
            return True
    return False


def cache_key(request: Request) -> str:
    """Routes a conversation to the machine that has its prefix, without giving its name away."""
    names = f"{request.workspace}\0{request.conversation}\0{request.agent}"
    return hashlib.sha256(names.encode(errors="replace")).hexdigest()[:32]
