"""A real model's replies, asked for once and kept in a file."""

import os
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from callboard.domain.errors import CallboardError, InvalidInput
from callboard.domain.events import ToolResult, Usage
from callboard.domain.history import AssistantMessage, HistoryItem
from callboard.domain.model import Model, Part, Request
from callboard.harness.models import Models


class Diverged(CallboardError):
    """A request is not in the recording. The message names the first difference."""


class Take(Struct):
    """One line of the file: a request, as labelled pieces of text, and its reply."""

    request: tuple[tuple[str, str], ...]
    reply: list[Part]


def is_remote(model: object) -> bool:
    return isinstance(model, str) or hasattr(model, "through_access")


class Recording:
    """With `record`, a request that the file lacks goes to the real model, and is added to it."""

    def __init__(self, path: str | os.PathLike[str], *, record: bool = False) -> None:
        self.path = Path(path)
        self._record = record
        if not record and not self.path.is_file():
            raise InvalidInput(f"There is no recording at {path}. Make it with record=True.")
        text = self.path.read_text("utf-8-sig") if self.path.exists() else ""
        try:
            takes = msgspec.json.Decoder(Take).decode_lines(text)
        except msgspec.DecodeError as error:
            raise InvalidInput(f"{path} is not a recording: {error}") from error
        self._replies = {take.request: take.reply for take in reversed(takes)}

    def model(self, model: str | Model) -> Model:
        """A model that answers from this recording in the place of `model`."""
        return _Recorded(self, model)

    def reply(self, model: str | Model, name: str, request: Request) -> list[Part]:
        key = _pieces(name, request)
        if key not in self._replies:
            if not self._record:
                raise Diverged(f"{self._difference(key)} Record it with record=True.")
            # Blocking keeps virtual time still, so a seed runs the same when it is replayed.
            with ThreadPoolExecutor(1) as thread:
                reply = thread.submit(anyio.run, _ask, model, request).result()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab", buffering=0) as file:
                file.write(msgspec.json.encode(Take(key, reply)) + b"\n")
            self._replies[key] = reply
        return self._replies[key]

    def _difference(self, key: tuple[tuple[str, str], ...]) -> str:
        if not self._replies:
            return f"The recording {self.path} is empty."
        nearest = max(self._replies, key=lambda each: (_shared(each, key), len({*each} & {*key})))
        pairs = zip_longest(nearest, key, fillvalue=("", ""))
        (was_label, was), (label, now) = next(pair for pair in pairs if pair[0] != pair[1])
        start = max(_shared(was, now) - 30, 0)
        was, now = (repr(text[start : start + 160]) if text else "nothing" for text in (was, now))
        return (
            f"The replay of {self.path} diverged at {label or was_label}: "
            f"the request has {now} where the nearest recorded one has {was}."
        )


class _Recorded:
    def __init__(self, recording: Recording, model: str | Model) -> None:
        self.name = model if isinstance(model, str) else model.name
        self.free = getattr(model, "free", False)
        self._recording = recording
        self._model = model

    async def stream(self, request: Request) -> AsyncIterator[Part]:
        for part in self._recording.reply(self._model, self.name, request):
            yield part


async def _ask(model: str | Model, request: Request) -> list[Part]:
    models = Models(os.environ)
    try:
        real = models.resolve(model)
        return [
            replace(part, cost_cents=real.cents(part)) if isinstance(part, Usage) else part
            async for part in real.model.stream(replace(request, memo={}))
        ]
    finally:
        await models.aclose()


def _shared(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of their common beginning."""
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _pieces(name: str, request: Request) -> tuple[tuple[str, str], ...]:
    """Ids, and the part of the system prompt that changes from run to run, are left out."""
    return (
        ("the model", name),
        ("the settings", _json(request.settings)),
        ("the system prompt", request.stable_system),
        *((f"the tool {tool.name}", _json(tool)) for tool in request.tools),
        *((f"message {n}", _words(item)) for n, item in enumerate(request.messages, 1)),
    )


def _words(item: HistoryItem) -> str:
    if isinstance(item, AssistantMessage):
        calls = "".join(f" {call.name}({_json(call.arguments)})" for call in item.calls)
        return f"assistant: {item.text}{calls}"
    files = "".join(f" [{each.name}, {len(each.data)} bytes]" for each in item.attachments)
    if isinstance(item, ToolResult):
        return f"{'error' if item.is_error else 'result'}: {item.content}{files}"
    return f"user: {item.text}{files}"


def _json(value: object) -> str:
    return msgspec.json.encode(value, order="sorted").decode()
