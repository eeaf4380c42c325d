"""Anthropic's Messages API."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Final

import msgspec
from msgspec import Struct

from callboard.domain.attachments import Attachment
from callboard.domain.credential import Credential
from callboard.domain.events import Text, Thinking, ToolCall, ToolResult, Usage
from callboard.domain.history import Sealed, UserMessage
from callboard.domain.model import Request
from callboard.domain.text import scrub
from callboard.harness.providers.base import HttpModel
from callboard.harness.providers.failures import ServerError
from callboard.harness.providers.reply import Reply, arguments_text, count, garbled, tool_call
from callboard.harness.providers.transcript import (
    NO_OUTPUT,
    Json,
    Said,
    Transcript,
    has_words,
    is_pdf,
)

_MAX_TOKENS: Final = 32_000
_SMALL_MAX_TOKENS: Final = 4096
_THINKING_BUDGETS: Final = {"low": 2048, "medium": 8192, "high": 24_000}
_MIN_THINKING_BUDGET: Final = 1024
# Claude thinks adaptively from 4.6 on. Older models, and other makers' models, take a budget.
_ADAPTIVE: Final = re.compile(r"claude-(?!3|[a-z]+-4(?![-.][6-9](?!\d)))")
_BREAKPOINT: Final = {"type": "ephemeral"}


def content_blocks(text: str, attachments: tuple[Attachment, ...] = ()) -> list[Json]:
    blocks: list[Json] = [
        {
            "type": "document" if is_pdf(attachment) else "image",
            # msgspec writes bytes as base64.
            "source": {
                "type": "base64",
                "media_type": attachment.media_type,
                "data": attachment.data,
            },
        }
        for attachment in attachments
    ]
    if has_words(text):
        blocks.append({"type": "text", "text": text})
    return blocks


class _Transcript(Transcript):
    def prompt(
        self, results: list[ToolResult], messages: list[UserMessage], *, recent: bool
    ) -> list[Json]:
        content: list[Json] = []
        after: list[Json] = []
        for result in results:
            inside = result.attachments
            if result.is_error:  # An error result holds text alone.
                after += content_blocks("", inside)
                inside = ()
            content.append(
                {
                    "type": "tool_result",
                    "tool_use_id": result.id,
                    "content": content_blocks(result.content, inside) or content_blocks(NO_OUTPUT),
                    "is_error": result.is_error,
                }
            )
        content += after
        for message in messages:
            content += content_blocks(message.text, message.attachments)
        if recent:
            # The older of the two breakpoints is where the last request wrote the cache. The
            # server looks only 20 blocks back by itself, which one turn of many calls passes.
            content[-1]["cache_control"] = _BREAKPOINT
        return [{"role": "user", "content": content}]

    def answer(self, parts: list[Said]) -> list[Json]:
        while isinstance(parts[-1], Sealed):  # A message cannot end in a thinking block.
            parts.pop()
        content: list[object] = []
        for part in parts:
            match part:
                case Text():
                    content += content_blocks(part.text)
                case Sealed():
                    content.append(msgspec.Raw(part.data))
                case ToolCall(call_id, name, arguments):
                    content.append(
                        {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
                    )
        return [{"role": "assistant", "content": content}]


class _Counts(Struct):
    input_tokens: float | None = None
    output_tokens: float | None = None
    cache_read_input_tokens: float | None = None
    cache_creation_input_tokens: float | None = None


class _Block(Struct):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Message(Struct):
    usage: _Counts | None = None


class _Event(Struct):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: _Block | None = None
    message: _Message | str | None = None
    usage: _Counts | None = None
    error: Any = None


class _Reply(Reply[_Event]):
    decoder = msgspec.json.Decoder(_Event)

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._open: dict[int, tuple[_Block, list[str]]] = {}
        # A block that the output limit cut is closed like any other. So a call is whole only once
        # the model has gone on to another block, or has stopped by itself.
        self._held: list[ToolCall] = []
        self._usage = Usage()
        self._started = False

    def on_event(self, event: _Event) -> None:
        match event.type:
            case "content_block_delta" if event.delta is not None:
                self._on_delta(event.index, event.delta)
            case "content_block_start" if event.content_block is not None:
                self._start(event.index, event.content_block)
            case "content_block_stop":
                self._stop(event.index)
            case "message_start":
                if self._started:
                    raise garbled("a second message in one stream")
                if isinstance(event.message, _Message):
                    self._count(event.message.usage)
            case "message_delta":
                self._count(event.usage)
                if event.delta is not None and event.delta.stop_reason:
                    self.stop_reason = event.delta.stop_reason
            case "message_stop":
                self.ended = True
                if self.stop_reason is None and self._started and not self._open:
                    self.stop_reason = "end_turn"
            case _ if event.error or event.type == "error":
                raise ServerError(event.error or event.message)
            case _:
                return
        self.progress += 1

    def on_whole(self) -> None:
        for index in list(self._open):
            self._stop(index)
        self.parts += self._held

    def _start(self, index: int, block: _Block) -> None:
        self._started = True
        self._stop(index)
        self.parts += self._held
        self._held.clear()
        self._open[index] = (block, [])
        self._on_delta(index, _Delta(block.text, block.thinking))

    def _on_delta(self, index: int, delta: _Delta) -> None:
        if delta.text:
            self.parts.append(Text(delta.text))
        elif piece := delta.thinking or delta.partial_json or delta.signature:
            if index not in self._open:
                raise garbled("a delta of a block that is not open")
            block, pieces = self._open[index]
            if piece is delta.signature:
                block.signature = (block.signature or "") + piece
            else:
                pieces.append(piece)
            if delta.thinking:
                self.parts.append(Thinking(piece))

    def _stop(self, index: int) -> None:
        if index not in self._open:
            return
        block, pieces = self._open.pop(index)
        text = "".join(pieces)
        if block.type == "tool_use":
            self._held.append(tool_call(block.id, block.name, text or arguments_text(block.input)))
        elif block.type == "thinking" and block.signature:
            self.seal({"type": "thinking", "thinking": scrub(text), "signature": block.signature})
        elif block.type == "redacted_thinking" and block.data:
            self.seal({"type": "redacted_thinking", "data": block.data})

    def _count(self, counts: _Counts | None) -> None:
        """Each count is a total so far, and one that is left out stands."""
        if counts is None:
            return
        old = self._usage
        cached = counts.cache_read_input_tokens or counts.cache_creation_input_tokens
        fresh = counts.input_tokens
        self._usage = Usage(
            count(fresh) if fresh or (cached and fresh is not None) else old.input_tokens,
            count(counts.output_tokens) or old.output_tokens,
            count(counts.cache_read_input_tokens) or old.cache_read_tokens,
            count(counts.cache_creation_input_tokens) or old.cache_write_tokens,
        )
        self.parts.append(self._usage)


class AnthropicMessages(HttpModel):
    """`anthropic:NAME`."""

    prefix = vendor = "anthropic"
    path = "/v1/messages"
    transcript = _Transcript
    known_quirks: ClassVar[Mapping[str, str]] = {
        "smallOutput": rf"max_tokens.*\b{_MAX_TOKENS}\b",
    }

    def headers(self, credential: Credential | None) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        if credential is None:
            return headers
        if credential.oauth:
            return headers | super().headers(credential) | {"anthropic-beta": "oauth-2025-04-20"}
        return headers | {"x-api-key": credential.secret}

    def fields(self, request: Request, quirks: frozenset[str]) -> Json:
        settings = request.settings
        usual = _SMALL_MAX_TOKENS if "smallOutput" in quirks else _MAX_TOKENS
        max_tokens = settings.max_output_tokens or usual
        fields: Json = {"max_tokens": max_tokens}
        if system := content_blocks(request.stable_system) + content_blocks(request.varying_system):
            system[0]["cache_control"] = _BREAKPOINT
            fields["system"] = system
        if request.tools:
            fields["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in request.tools
            ]
        if settings.thinking and _ADAPTIVE.search(self.model):
            fields["thinking"] = {"type": "adaptive", "display": "summarized"}
            fields["output_config"] = {"effort": settings.thinking}
        elif settings.thinking:
            budget = min(_THINKING_BUDGETS[settings.thinking], max_tokens * 3 // 4)
            fields["thinking"] = {
                "type": "enabled",
                "budget_tokens": max(budget, _MIN_THINKING_BUDGET),
            }
        return fields

    def reply(self, request: Request) -> _Reply:
        return _Reply(self.origin)
