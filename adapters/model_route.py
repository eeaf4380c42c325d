"""An outside agent's model calls. The gateway adds the key, and counts what each call uses."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Final, Protocol

import h11
import msgspec
from msgspec.structs import replace

from callboard.adapters.catalog import ANY_MODEL
from callboard.adapters.exchange import JSON, read_json
from callboard.adapters.lines import Json, decode, text_at
from callboard.domain.cost import Price
from callboard.domain.credential import Credential
from callboard.domain.events import Usage
from callboard.domain.model import ModelError, Request
from callboard.harness.models import MAX_NAME_CHARS
from callboard.harness.prices import find_listing
from callboard.harness.providers.base import HttpModel, read_error
from callboard.harness.providers.failures import ServerError, printable
from callboard.harness.providers.link import LinkError
from callboard.harness.providers.response import Response
from callboard.harness.providers.sse import EventSplitter
from callboard.isolation.gateway.wire import Refusal, Wire

_PASSED_ON: Final = (b"anthropic-", b"openai-beta", b"user-agent", b"x-app", b"x-stainless-")
_listing = lru_cache(maxsize=256)(find_listing)


class Payer(Protocol):
    """The run that the calls are made for."""

    def may_call(self, model: str | None) -> bool:
        """If not, the run is ending. `model` is given if the call offers tools."""

    def meter(self, usage: Usage) -> None: ...

    def give_up(self, error: ModelError) -> None:
        """End the run, whatever the program would try next."""


class ModelRoute:
    """Forwards the one path of `model`'s format, and nothing else that its key would open.

    `failure` is that of the latest call.
    """

    def __init__(
        self, model: HttpModel, price: Price | None, payer: Payer, workspace: str, retries: int
    ) -> None:
        self.used = False
        self.failure: ModelError | None = None
        self._model = model
        self._price = price
        self._payer = payer
        self._workspace = workspace
        self._retries = retries
        self._failures = 0

    async def __call__(self, wire: Wire, request: h11.Request, target: str) -> None:
        model, endpoint = self._model, self._model.endpoint
        if f"/{target.partition('?')[0]}".removeprefix("/v1") != model.path.removeprefix("/v1"):
            raise Refusal(404, f"only {model.path} is forwarded to the model's provider.")
        asked, body = await read_json(wire, request)
        name = text_at(asked, "model")[:MAX_NAME_CHARS]
        self.used = True
        ticket = await endpoint.throttle.acquire(self._workspace)
        credential, succeeded = None, False
        try:
            if not self._payer.may_call(f"{model.prefix}:{name}" if asked.get("tools") else None):
                raise Refusal(403, "the run is ending.")
            credential = await endpoint.credential()
            headers = self._headers(request, credential)
            response = await endpoint.connections.post(headers, body, endpoint.idle_timeout_s)
            try:
                if response.status != 200:
                    raise await read_error(response)
                self.failure = None
                await self._relay(wire, response, name)
            finally:
                endpoint.connections.release(response)
            succeeded = True
            if self.failure is None:
                self._failures = 0
        except ServerError as error:
            kind = error.kind(attached=False)
            if error.status == 429 and kind == "transient":
                endpoint.throttle.tighten(ticket, error.retry_after_s)
            self._failed(model.refusal(error, credential, kind), error.status in (401, 402))
            await _pass_error(wire, error, credential)
        except LinkError as error:
            why, code = model.describe(error, endpoint.idle_timeout_s)
            self._failed(ModelError(why, code=code), False)
            raise Refusal(502, why) from None
        except ModelError as error:  # The credential could not be had.
            self._failed(error, error.kind != "transient")
            raise Refusal(502, "there is no credential for this call.") from None
        finally:
            endpoint.throttle.release(succeeded=succeeded)

    def _headers(self, request: h11.Request, credential: Credential | None) -> dict[str, str]:
        theirs = {
            name.decode(): value.decode()
            for name, value in request.headers
            if name.startswith(_PASSED_ON) and value.isascii()
        }
        ours = self._model.all_headers(credential)
        betas = [each["anthropic-beta"] for each in (theirs, ours) if "anthropic-beta" in each]
        return ours | theirs | ({"anthropic-beta": ",".join(betas)} if betas else {})

    def _failed(self, error: ModelError, hopeless: bool) -> None:
        self.failure = error
        self._failures += error.kind == "transient"
        if hopeless or self._failures > self._retries:
            self._payer.give_up(error)

    async def _relay(self, wire: Wire, response: Response, name: str) -> None:
        meter = _Meter(self._model)
        whole = False
        try:
            kind = response.headers.get("content-type", "").encode()
            await wire.start_reply(200, [(b"content-type", kind or JSON)])
            while chunk := await response.read():
                meter.feed(chunk)
                if meter.ended and not whole:  # The program may act on it before the body ends.
                    whole = True
                    self._count(meter, name)
                await wire.send(h11.Data(chunk))
            if not whole:
                whole = True
                meter.feed(b"")
                self._count(meter, name)
            if meter.failure is not None:
                self._failed(meter.failure, False)
            await wire.send(h11.EndOfMessage())
        finally:
            if not whole and meter.usage is not None:
                self._count(meter, name)

    def _count(self, meter: "_Meter", name: str) -> None:
        usage = meter.usage or Usage()
        if meter.usage is not None and usage.cost_cents is None and (cents := self._tariff(name)):
            usage = replace(usage, cost_cents=cents(usage))
        self._payer.meter(usage)

    def _tariff(self, name: str) -> Callable[[Usage], float] | None:
        """The agent's own price is for its model, and for any other that has no list price."""
        model, price = self._model, self._price
        listing = _listing(model.vendor, name, str(model.endpoint.url))
        if listing and listing.priced and not (price and model.model in (name, ANY_MODEL)):
            return listing.cents
        return price.cents if price else None


class _Meter:
    """Reads a reply with the harness's own parser, for its usage alone."""

    def __init__(self, model: HttpModel) -> None:
        self.usage: Usage | None = None
        self.failure: ModelError | None = None
        self._model = model
        self._reply = model.reply(Request("", ()))
        self._events = EventSplitter()

    @property
    def ended(self) -> bool:
        return self._reply.ended

    def feed(self, chunk: bytes) -> None:
        """An empty chunk is the end."""
        reply = self._reply
        for data in self._events.feed(chunk) if chunk else map(_as_event, self._events.close()):
            try:
                with suppress(ModelError):  # What to make of garbage is up to the program.
                    reply.feed(data)
            except ServerError as error:
                self.failure = self._model.refusal(error, None, error.kind(attached=False))
        for part in reply.parts:
            if type(part) is Usage:
                self.usage = part
        reply.parts.clear()


def _as_event(data: bytes) -> bytes:
    """A reply that was not streamed, as the event that would have carried its usage."""
    whole = decode(data) or {}
    if whole.get("type") == "message":
        return b'{"type":"message_start","message":%b}' % data
    if whole.get("object") == "response":
        return b'{"type":"response.completed","response":%b}' % data
    return data


async def _pass_error(wire: Wire, error: ServerError, credential: Credential | None) -> None:
    """Its words are kept, since programs act on them. A server may have put the key in them."""
    fields: Json = {"message": printable(error.message, credential)}
    fields["type"] = fields["code"] = printable(error.code, credential)
    headers = [(b"content-type", JSON)]
    if error.retry_after_s is not None:
        headers.append((b"retry-after", b"%g" % error.retry_after_s))
    await wire.reply(error.status, msgspec.json.encode({"type": "error", "error": fields}), headers)
