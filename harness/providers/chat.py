"""OpenAI's Chat Completions API, as OpenAI and the many servers that imitate it speak it."""

import json
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Final

import msgspec
from msgspec import Struct

from callboard.domain.attachments import Attachment
from callboard.domain.events import Text, Thinking, ToolCall, ToolResult
from callboard.domain.history import Sealed, UserMessage
from callboard.domain.model import Request
from callboard.domain.text import scrub
from callboard.harness.providers.base import HttpModel, cache_key
from callboard.harness.providers.chat_calls import Drafts, Fragment, Function
from callboard.harness.providers.failures import ServerError
from callboard.harness.providers.reply import CacheCounts, Reply, count, garbled, openai_usage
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

_ID: Final = re.compile(r"[!-~]{1,40}")
_SHORT_ID: Final = re.compile(r"[a-zA-Z0-9]{9}")


def _media(attachment: Attachment) -> Json:
    if is_pdf(attachment):
        return {"type": "file", "file": file_fields(attachment)}
    return {"type": "image_url", "image_url": {"url": data_url(attachment)}}


class _Transcript(Transcript):
    def accepts_id(self, call_id: str) -> bool:
        form = _SHORT_ID if "shortIds" in self.quirks else _ID
        return form.fullmatch(call_id) is not None

    def prompt(
        self, results: list[ToolResult], messages: list[UserMessage], *, recent: bool
    ) -> list[Json]:
        items: list[Json] = [
            {"role": "tool", "tool_call_id": result.id, "content": result_text(result)}
            for result in results
        ]
        # A tool message holds text alone.
        messages = [
            UserMessage(f"Attached to the result of call {result.id}:", result.attachments)
            for result in results
            if result.attachments
        ] + messages
        if not messages:
            return items
        if results and "noUserAfterTool" in self.quirks:
            items.append({"role": "assistant", "content": "I have the results."})
        if not any(message.attachments for message in messages):
            text = "\n\n".join(message.text for message in messages)
            return [*items, {"role": "user", "content": text}]
        content: list[Json] = []
        for message in messages:
            if has_words(message.text):
                content.append({"type": "text", "text": message.text})
            content += map(_media, message.attachments)
        return [*items, {"role": "user", "content": content}]

    def answer(self, parts: list[Said]) -> list[Json]:
        text = "".join(part.text for part in parts if isinstance(part, Text))
        message: Json = {"role": "assistant", "content": text or None}
        for part in parts:
            if isinstance(part, Sealed):
                message |= json.loads(part.data)
        extras = message.pop("extra_content", {})
        for number, call in enumerate(part for part in parts if isinstance(part, ToolCall)):
            function = {
                "name": call.name,
                "arguments": msgspec.json.encode(call.arguments).decode(),
            }
            item = {"id": call.id, "type": "function", "function": function}
            if str(number) in extras:
                item["extra_content"] = extras[str(number)]
            message.setdefault("tool_calls", []).append(item)
        if "needsReasoning" in self.quirks:
            message.setdefault("reasoning_content", "")
        return [message]


class _Piece(Struct):
    """Mistral's content, a list of typed pieces."""

    text: str | None = None
    thinking: "str | list[_Piece] | None" = None


class _Delta(Struct):
    content: str | list[_Piece] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[Fragment] | None = None
    function_call: Function | None = None


class _Choice(Struct):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    usage: "_Counts | None" = None
    error: Any = None


class _Counts(Struct):
    prompt_tokens: float | None = None
    completion_tokens: float | None = None
    total_tokens: float | None = None
    prompt_tokens_details: CacheCounts | None = None
    prompt_cache_hit_tokens: float | None = None
    cached_tokens: float | None = None
    cost: Any = None
    is_byok: bool | None = None


class _Groq(Struct):
    usage: _Counts | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Counts | None = None
    x_groq: _Groq | None = None
    error: Any = None
    object: str | None = None
    message: Any = None


class _Reply(Reply[_Chunk]):
    decoder = msgspec.json.Decoder(_Chunk)

    def __init__(self, origin: str, request: Request, *, states_cost: bool) -> None:
        super().__init__(origin)
        self._states_cost = states_cost
        self._drafts = Drafts(request.tools)
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[tuple[Json, dict[str, list[str]]]] = []
        self._spoke = False

    def on_event(self, event: _Chunk) -> None:
        counts = event.usage or (event.x_groq.usage if event.x_groq else None)
        error = event.error or (event.message if event.object == "error" else None)
        for choice in event.choices or ():
            if choice.index and self.progress:
                continue
            # A server that does not stream sends `message`; some repeat the reply in it at the end.
            if delta := choice.delta or (None if self.progress else choice.message):
                self._on_delta(delta)
            if choice.finish_reason and self.stop_reason in (None, "stop", "tool_calls"):
                self.stop_reason = choice.finish_reason
            counts = counts or choice.usage
            error = error or choice.error
        if counts is not None:
            self._count(counts)
        if error:
            raise ServerError(error)

    def on_done(self) -> None:
        super().on_done()
        calls = [draft.closed for draft in self._drafts.whole()]
        if self.stop_reason is None and (calls or self._spoke) and all(calls):
            self.stop_reason = "stop"  # Some servers never give a reason.

    def on_whole(self) -> None:
        drafts = self._drafts.whole()
        if self.stop_reason == "tool_calls" and not drafts:
            raise garbled("it announced a tool call and sent none")
        state: Json = {name: scrub("".join(pieces)) for name, pieces in self._reasoning.items()}
        if self._details:
            state.pop("reasoning", None)
            state["reasoning_details"] = [
                detail | {name: scrub("".join(pieces)) for name, pieces in texts.items()}
                for detail, texts in self._details
            ]
        if extras := {n: d.extra_content for n, d in enumerate(drafts) if d.extra_content}:
            state["extra_content"] = extras
        if state:
            self.seal(state)
        self.parts += [draft.call() for draft in drafts]

    def _on_delta(self, delta: _Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._reasoning.setdefault(field, []).append(thought)
            self.parts.append(Thinking(thought))
            self.progress += 1
        if delta.reasoning_details:
            for detail in delta.reasoning_details:
                self._add_detail(detail)
        if content := delta.content or delta.refusal:
            self._spoke = True
            self.progress += 1
            if isinstance(content, str):
                self.parts.append(Text(content))
            else:
                self._add_pieces(content, Text)
        if delta.tool_calls or delta.function_call:
            self.progress += 1
            for fragment in delta.tool_calls or [Fragment(function=delta.function_call)]:
                self._drafts.add(fragment)

    def _add_pieces(self, pieces: list[_Piece], kind: type[Text | Thinking]) -> None:
        for piece in pieces:
            if piece.text:
                self.parts.append(kind(piece.text))
            if thinking := piece.thinking:
                inner = [_Piece(thinking)] if isinstance(thinking, str) else thinking
                self._add_pieces(inner, Thinking)

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and wants it back in one."""
        self.progress += 1
        last = self._details[-1][0] if self._details else None
        if (
            last is None
            or "data" in detail
            or last.get("signature")
            or any(last.get(label) != detail.get(label) for label in ("type", "index"))
        ):
            self._details.append(({}, {}))
        fields, texts = self._details[-1]
        for name, value in detail.items():
            if name in ("text", "summary") and isinstance(value, str):
                texts.setdefault(name, []).append(value)
            elif value or name not in fields:
                fields[name] = value

    def _count(self, counts: _Counts) -> None:
        prompt = count(counts.prompt_tokens)
        # Gemini and xAI count reasoning, which is billed as output, in the total alone.
        output = max(
            count(counts.completion_tokens), prompt and count(counts.total_tokens) - prompt
        )
        if not prompt and not output:
            return
        cache = counts.prompt_tokens_details or CacheCounts()
        cache.cached_tokens = (
            cache.cached_tokens or counts.prompt_cache_hit_tokens or counts.cached_tokens
        )
        cents = None
        stated = self._states_cost and not counts.is_byok
        if stated and isinstance(counts.cost, int | float) and 0 <= counts.cost < 1e6:
            cents = counts.cost * 100.0
        self.parts.append(openai_usage(prompt, output, cache, cents))


class OpenAIChat(HttpModel):
    """`openai:NAME`."""

    prefix = vendor = "openai"
    path = "/chat/completions"
    transcript = _Transcript
    known_quirks: ClassVar[Mapping[str, str]] = {
        "noStreamOptions": r"stream_options",
        "completionTokens": r"use 'max_completion_tokens'",
        "shortIds": r"tool call id.*length of 9",
        "noUserAfterTool": r"role 'user' after role 'tool'",
        "needsReasoning": r"reasoning_content.*(be passed back|is missing)|missing .reasoning_",
    }

    def fields(self, request: Request, quirks: frozenset[str]) -> Json:
        settings, official = request.settings, self.endpoint.official
        fields: Json = {}
        if has_words(system := request.system):
            fields["messages"] = [{"role": "system", "content": system}]
        if "noStreamOptions" not in quirks:
            fields["stream_options"] = {"include_usage": True}
        if request.tools:
            fields["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        if settings.max_output_tokens:
            # Other servers may ignore the newer name, and then write without a limit.
            newer = official or "completionTokens" in quirks
            fields["max_completion_tokens" if newer else "max_tokens"] = settings.max_output_tokens
        if settings.thinking:
            fields["reasoning_effort"] = settings.thinking
        if official:
            fields["prompt_cache_key"] = cache_key(request)
        elif self._is_openrouter and self.model.startswith("anthropic/"):
            fields["cache_control"] = {"type": "ephemeral"}
        return fields

    def reply(self, request: Request) -> _Reply:
        return _Reply(self.origin, request, states_cost=self._is_openrouter)

    @property
    def _is_openrouter(self) -> bool:
        return self.endpoint.url.host == "openrouter.ai"
