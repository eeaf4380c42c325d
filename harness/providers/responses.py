"""OpenAI's Responses API, with nothing stored at the provider."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from callboard.domain.attachments import Attachment
from callboard.domain.events import Text, Thinking, ToolCall, ToolResult
from callboard.domain.history import Sealed, UserMessage
from callboard.domain.model import Request
from callboard.harness.providers.base import HttpModel, cache_key
from callboard.harness.providers.failures import ServerError
from callboard.harness.providers.reply import (
    CacheCounts,
    Reply,
    arguments_text,
    count,
    garbled,
    openai_usage,
    tool_call,
)
from callboard.harness.providers.transcript import (
    Json,
    Said,
    Transcript,
    data_url,
    file_fields,
    has_words,
    is_pdf,
    result_text,
)


def _content(text: str, attachments: tuple[Attachment, ...]) -> list[Json]:
    content: list[Json] = [{"type": "input_text", "text": text}] if has_words(text) else []
    for attachment in attachments:
        if is_pdf(attachment):
            content.append({"type": "input_file", **file_fields(attachment)})
        else:
            url = data_url(attachment)
            content.append({"type": "input_image", "image_url": url, "detail": "auto"})
    return content


class _Transcript(Transcript):
    def prompt(
        self, results: list[ToolResult], messages: list[UserMessage], *, recent: bool
    ) -> list[Json]:
        items: list[Json] = []
        for result in results:
            text = result_text(result)
            output = _content(text, result.attachments) if result.attachments else text
            items.append({"type": "function_call_output", "call_id": result.id, "output": output})
        content = [piece for said in messages for piece in _content(said.text, said.attachments)]
        if content:
            items.append({"type": "message", "role": "user", "content": content})
        return items

    def answer(self, parts: list[Said]) -> list[Json]:
        items: list[Json] = []
        for part in parts:
            match part:
                case Text():
                    content = [{"type": "output_text", "text": part.text, "annotations": []}]
                    items.append({"type": "message", "role": "assistant", "content": content})
                case ToolCall():
                    items.append(
                        {
                            "type": "function_call",
                            "call_id": part.id,
                            "name": part.name,
                            "arguments": msgspec.json.encode(part.arguments).decode(),
                        }
                    )
                case Sealed():
                    state = json.loads(part.data)
                    if state["type"] == "reasoning":
                        items.append(state)
                    elif items and items[-1]["type"] == "message":
                        items[-1] |= state
        while items[-1]["type"] == "reasoning":  # It is refused without the item that it led to.
            items.pop()
        return items


class _Counts(Struct):
    input_tokens: float | None = None
    output_tokens: float | None = None
    input_tokens_details: CacheCounts | None = None


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Struct):
    status: str | None = None
    output: list[Json] | None = None
    usage: _Counts | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _Event(Struct):
    type: str = ""
    delta: Any = None
    summary_index: int | None = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


class _Piece(Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct):
    type: str = ""
    status: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: list[_Piece] | None = None
    encrypted_content: str | None = None
    phase: str | None = None


class _Reply(Reply[_Event]):
    decoder = msgspec.json.Decoder(_Event)

    def __init__(self, origin: str, unreported_limit: int | None) -> None:
        super().__init__(origin)
        self._unreported_limit = unreported_limit
        self._held: list[ToolCall] = []  # Until the model goes on, or stops by itself.
        self._items_done = 0
        self._streamed_text = False
        self._cut_item = False

    def on_event(self, event: _Event) -> None:
        delta = event.delta if isinstance(event.delta, str) else ""
        match event.type:
            case "response.output_text.delta" | "response.refusal.delta" if delta:
                self._streamed_text = True
                self.parts.append(Text(delta))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" if delta:
                self.parts.append(Thinking(delta))
            case "response.reasoning_summary_part.added" if event.summary_index:
                self.parts.append(Thinking("\n\n"))
            case "response.output_item.added":
                self.parts += self._held
                self._held.clear()
            case "response.output_item.done" if event.item is not None:
                self._on_item(event.item)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._on_end(event.type.removeprefix("response."), event.response or _Response())
            case _ if event.error or event.type == "error":
                raise ServerError(event.error or {"code": event.code, "message": event.message})
            case other if not other.startswith("response.") or other == "response.in_progress":
                return
        self.progress += 1

    def on_whole(self) -> None:
        if self._cut_item:
            raise garbled("a completed response with an incomplete call")
        self.parts += self._held

    def _on_item(self, fields: Json) -> None:
        try:
            item = msgspec.convert(fields, _Item)
        except ValueError as error:
            raise garbled(str(error)) from None
        self._items_done += 1
        if item.type == "function_call" and item.status == "incomplete":
            self._cut_item = True
        elif item.type == "function_call":
            self._held.append(tool_call(item.call_id, item.name, arguments_text(item.arguments)))
        elif item.type == "reasoning" and (item.encrypted_content or item.content):
            self.seal(fields)
        elif item.type == "message":
            text = "".join(piece.text or piece.refusal or "" for piece in item.content or ())
            if text and not self._streamed_text:
                self.parts.append(Text(text))
            self._streamed_text = False
            if item.phase:
                self.seal({"type": "message", "phase": item.phase})

    def _on_end(self, status: str, response: _Response) -> None:
        self.ended = True
        if counts := response.usage:
            cache = counts.input_tokens_details or CacheCounts()
            self.parts.append(openai_usage(counts.input_tokens, counts.output_tokens, cache))
        if response.error or status == "failed":
            raise ServerError(response.error)
        if "incomplete" in (status, response.status):
            reason = (response.incomplete_details or _Incomplete()).reason
            known = reason in ("max_output_tokens", "content_filter")
            self.stop_reason = reason if known else "incomplete"
            return
        limit = self._unreported_limit
        spent = limit and counts and count(counts.output_tokens) >= limit
        self.stop_reason = "max_output_tokens" if spent else "stop"
        if not self._items_done:  # Some servers list the items here alone.
            for fields in response.output or ():
                self._on_item(fields)


class OpenAIResponses(HttpModel):
    """`openai-responses:NAME`."""

    prefix = "openai-responses"
    vendor = "openai"
    path = "/responses"
    history_field = "input"
    transcript = _Transcript
    known_quirks: ClassVar[Mapping[str, str]] = {
        "noSummary": r"reasoning\.summary|verified to generate reasoning summaries",
        "noEncryption": r"encrypted content is not supported",
    }

    def fields(self, request: Request, quirks: frozenset[str]) -> Json:
        settings = request.settings
        fields: Json = {"store": False}
        if "noEncryption" not in quirks:
            fields["include"] = ["reasoning.encrypted_content"]
        if has_words(system := request.system):
            fields["instructions"] = system
        if request.tools:
            # Strict mode, the default here, would make every optional parameter required.
            fields["tools"] = [
                {"type": "function", "strict": False, **msgspec.structs.asdict(tool)}
                for tool in request.tools
            ]
        if settings.max_output_tokens:
            fields["max_output_tokens"] = settings.max_output_tokens
        if settings.thinking:
            summary = {} if "noSummary" in quirks else {"summary": "auto"}
            fields["reasoning"] = {"effort": settings.thinking, **summary}
        if self.endpoint.official:
            fields["prompt_cache_key"] = cache_key(request)
        return fields

    def reply(self, request: Request) -> _Reply:
        # llama.cpp calls a response completed even when the output limit cut it.
        limit = None if self.endpoint.official else request.settings.max_output_tokens
        return _Reply(self.origin, limit)
