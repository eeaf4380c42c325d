"""The mock provider: what it answers, and when it fails."""

import asyncio
import inspect
import json
import random
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Final, Self

from callboard.domain.errors import InvalidInput
from callboard.domain.events import Text, Thinking, ToolCall, Usage
from callboard.testing.provider.anthropic import Messages
from callboard.testing.provider.faults import (
    Cut,
    Fault,
    Garbage,
    HttpError,
    RateLimit,
    RawBody,
    RejectAttachment,
    Silence,
    StopEarly,
)
from callboard.testing.provider.openai import Chat, Responses
from callboard.testing.provider.server import Exchange, Server
from callboard.testing.provider.wire import Answer, Format, Received, Refusal, need, text_of

Item = str | Text | Thinking | ToolCall | Usage | Fault
Reply = Item | Sequence[Item]
Script = Iterable[Reply] | Callable[[Received], Reply | Awaitable[Reply]]

_FORMATS: Final[dict[str, type[Format]]] = {
    "/v1/messages": Messages,
    "/v1/messages/count_tokens": Messages,
    "/v1/chat/completions": Chat,
    "/v1/responses": Responses,
}
_CHARS_PER_TOKEN: Final = 4
_RANDOM_FAULTS: Final = (RateLimit(0.05), HttpError(500), Cut(), Cut(clean=True), Garbage())


class MockProvider:
    """A strict provider on loopback. Use it as a `with` block, in sync or async code.

    The script is a list of replies, one for each request that is accepted, or a function from the
    request to the reply. A function runs on the mock's own thread, on asyncio if it is async. A
    fault that stands alone in a list strikes the next reply, which is kept for the request after.
    An exception in the script is raised again when the block ends.
    """

    def __init__(
        self,
        script: Script = (),
        *,
        api_key: str | None = "mock-provider-key",
        context_window: int | None = None,
        bind_reasoning: bool = False,
        delta_chars: int = 16,
        delta_interval_s: float = 0,
        fault_rate: float = 0,
        faults: Sequence[Fault] = _RANDOM_FAULTS,
        seed: int = 0,
        max_recorded: int = 10_000,
        port: int = 0,
    ) -> None:
        if isinstance(script, str):
            raise InvalidInput(f"A script is a list of replies, such as [{script!r}].")
        if delta_chars < 1 or not 0 <= fault_rate <= 1 or not faults:
            raise InvalidInput("Give delta_chars from 1, fault_rate from 0 to 1, and some faults.")
        self.api_key = api_key
        self.requests: list[Received] = []
        self._script = script if callable(script) else deque(script)
        self._context_window = context_window
        self._bind_reasoning = bind_reasoning
        self._delta_chars = delta_chars
        self._delta_interval_s = delta_interval_s
        self._fault_rate = fault_rate
        self._faults = faults
        self._random = random.Random(seed)
        self._max_recorded = max_recorded
        self._port = port
        self._injected: deque[Fault] = deque()
        self._rejecting = False
        self._rejected: set[bytes] = set()
        self._script_error: Exception | None = None

    def __enter__(self) -> Self:
        self._server = Server(self._handle, self._port)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()
        if self._script_error is not None:
            raise self._script_error

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._server.port}"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point a client at this mock."""
        urls = {"ANTHROPIC_BASE_URL": self.url, "OPENAI_BASE_URL": f"{self.url}/v1"}
        key = self.api_key
        return urls | ({"ANTHROPIC_API_KEY": key, "OPENAI_API_KEY": key} if key else {})

    @property
    def connections_accepted(self) -> int:
        return self._server.accepted

    @property
    def connections_open(self) -> int:
        return len(self._server.open)

    def inject(self, *faults: Fault) -> None:
        """Let each fault strike one of the next requests. They use up no reply."""
        self._injected.extend(faults)

    async def _handle(self, exchange: Exchange) -> None:
        kind = _FORMATS.get(exchange.path, Chat)
        request = Received(kind.name, exchange.headers)
        wire = kind(request, bind_reasoning=self._bind_reasoning)
        tokens = len(exchange.body) // _CHARS_PER_TOKEN
        try:
            if exchange.path not in _FORMATS:
                raise Refusal(f"There is nothing at {exchange.path}.", 404)
            if exchange.path.endswith("count_tokens"):
                await _send_json(exchange, 200, {"input_tokens": tokens})
                return
            try:
                self._check(wire, exchange.body, tokens)
            finally:
                if len(self.requests) < self._max_recorded:
                    self.requests.append(request)
            fault, items = await self._next_reply(request)
            await self._answer(exchange, wire, fault, self._compose(items, fault, tokens))
        except Refusal as refusal:
            request.error = f"{refusal.status}: {refusal}"
            wait = refusal.retry_after_s
            headers = {} if wait is None else {"retry-after": f"{wait:g}"}
            await _send_json(exchange, refusal.status, wire.error(refusal), headers)

    def _check(self, wire: Format, raw: bytearray, tokens: int) -> None:
        request = wire.request
        key = request.headers.get("authorization", "").removeprefix("Bearer ")
        if isinstance(wire, Messages):
            key = request.headers.get("x-api-key", key)
        if self.api_key is not None and key != self.api_key:
            raise Refusal(f"Incorrect API key provided: {key}", 401, "invalid_api_key")
        try:
            request.body = body = json.loads(raw)
            request.model = body["model"]
            # Clients that ask for a beta send fields that come and go.
            if "anthropic-beta" not in request.headers:
                unknown = sorted(body.keys() - wire.known_fields)
                need(not unknown, f"Unknown parameter: {unknown}", "unknown_parameter")
            wire.read(body)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refusal(f"The request is malformed: {error!r}") from error
        if self._context_window is not None and tokens > self._context_window:
            raise wire.too_long(tokens, self._context_window)

    async def _next_reply(self, request: Received) -> tuple[Fault | None, list[Item]]:
        script = self._script
        while (fault := self._next_fault()) == RejectAttachment():
            self._rejecting = True
        self._check_attachments(request)
        if isinstance(fault, HttpError | RateLimit | RawBody):
            return fault, []
        if isinstance(script, deque):
            if fault is not None:
                return fault, _items(next((r for r in script if not isinstance(r, Fault)), []))
            need(script, "The mock provider's script has no reply left.")
            items = _items(script.popleft())
        else:
            try:
                reply = script(request)
                items = _items(await reply if inspect.isawaitable(reply) else reply)
            except Exception as error:
                self._script_error = self._script_error or error
                raise Refusal(f"The mock provider's script raised {error!r}") from error
        fault = fault or next((item for item in items if isinstance(item, Fault)), None)
        if isinstance(fault, RejectAttachment):
            self._rejecting = True
            self._check_attachments(request)
        return fault, items

    def _next_fault(self) -> Fault | None:
        script = self._script
        if self._injected:
            return self._injected.popleft()
        if isinstance(script, deque) and script and isinstance(fault := script[0], Fault):
            script.popleft()
            return fault
        if not self._rejecting and self._random.random() < self._fault_rate:
            return self._random.choice(self._faults)
        return None

    def _check_attachments(self, request: Received) -> None:
        attached = [attachment.data for attachment in request.attachments]
        if self._rejecting and attached:
            self._rejected.add(attached[-1])
            self._rejecting = False
        need(self._rejected.isdisjoint(attached), "Could not process image", "invalid_image")

    def _compose(self, items: list[Item], fault: Fault | None, tokens: int) -> Answer:
        parts = [
            Text(item) if isinstance(item, str) else item
            for item in items
            if not isinstance(item, Usage | Fault)
        ]
        guess = Usage(tokens, 1 + sum(len(text_of(part)) for part in parts) // _CHARS_PER_TOKEN)
        usage = next((item for item in items if isinstance(item, Usage)), guess)
        reason = fault.reason if isinstance(fault, StopEarly) else None
        return Answer(parts, usage, self._delta_chars, reason)

    async def _answer(
        self, exchange: Exchange, wire: Format, fault: Fault | None, answer: Answer
    ) -> None:
        match fault:
            case HttpError(status, message, code):
                raise Refusal(message, status, code)
            case RateLimit(retry_after_s):
                raise Refusal("Rate limit reached.", 429, "rate_limit_exceeded", retry_after_s)
            case RawBody(body, status, content_type):
                await _send(exchange, status, {"content-type": content_type}, body)
            case _ if not wire.request.body.get("stream"):
                await _send_json(exchange, 200, wire.whole(answer))
            case _:
                await self._stream(exchange, list(wire.events(answer)), fault)

    async def _stream(self, exchange: Exchange, events: list[bytes], fault: Fault | None) -> None:
        if isinstance(fault, Cut | Silence | Garbage):
            after = max((len(events) - 2) // 2, 1) if fault.after is None else fault.after
            rest = [b'data: {"<html>\xff\n\n', *events[after:]]
            events = events[:after] + (rest if isinstance(fault, Garbage) else [])
        exchange.start(200, {"content-type": "text/event-stream"})
        for data in events:
            await exchange.write(data)
            if self._delta_interval_s:
                await asyncio.sleep(self._delta_interval_s)
        if isinstance(fault, Silence):
            while not await exchange.hung_up(fault.keep_alive_s):
                await exchange.write(b": keep-alive\n\n")
        elif not isinstance(fault, Cut) or fault.clean:
            exchange.end()


def _items(reply: Reply) -> list[Item]:
    return [reply] if isinstance(reply, Item) else list(reply)


async def _send(exchange: Exchange, status: int, headers: dict[str, str], body: bytes) -> None:
    exchange.start(status, headers)
    await exchange.write(body)
    exchange.end()


async def _send_json(
    exchange: Exchange, status: int, value: object, headers: dict[str, str] | None = None
) -> None:
    headers = {"content-type": "application/json", **(headers or {})}
    await _send(exchange, status, headers, json.dumps(value).encode())
