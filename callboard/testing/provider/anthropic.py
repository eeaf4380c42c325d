"""The mock's side of the Messages API."""

import re
from collections.abc import Iterator

from callboard.domain.attachments import Attachment
from callboard.domain.events import Text, Thinking, ToolCall, ToolResult
from callboard.domain.history import AssistantMessage, UserMessage
from callboard.testing.provider.wire import (
    Answer,
    Format,
    Json,
    Refusal,
    Said,
    check_pairs,
    event,
    need,
    read_attachment,
)

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_STOP_REASONS = {"outputLimit": "max_tokens", "contentFilter": "refusal"}
_MAX_BREAKPOINTS = 4
# How each kind of block starts, and the type and field of its deltas.
_STREAMED: dict[str, tuple[Json, str, str]] = {
    "text": ({"text": ""}, "text_delta", "text"),
    "thinking": ({"thinking": "", "signature": ""}, "thinking_delta", "thinking"),
    "tool_use": ({"input": {}}, "input_json_delta", "partial_json"),
}


class Messages(Format):
    name = "anthropic"
    known_fields = frozenset(
        """cache_control container context_management diagnostics inference_geo max_tokens messages
        metadata model output_config service_tier speed stop_sequences stream system temperature
        thinking tool_choice tools top_k top_p""".split()  # noqa: SIM905
    )
    _breakpoints = 0

    def read(self, body: Json) -> None:
        request = self.request
        need("anthropic-version" in request.headers, "anthropic-version: header is required")
        need(body.get("max_tokens", 0) > 0, "max_tokens: Field required")
        if body.get("thinking", {}).get("type") == "enabled":
            budget = body["thinking"]["budget_tokens"]
            need(1024 <= budget < body["max_tokens"], "budget_tokens: from 1024 to max_tokens")
            need(body.get("temperature", 1) == 1, "temperature: may only be 1 with thinking")
        request.system = self._content("system", body.get("system") or [])[0]
        for index, tool in enumerate(self._blocks("tools", body.get("tools", []))):
            self.offer(f"tools.{index}", tool["name"], tool.get("input_schema", {"type": "object"}))
        need(body["messages"], "messages: at least one message is required")
        for index, message in enumerate(body["messages"]):
            where, role = f"messages.{index}", message["role"]
            need(role in ("user", "assistant", "system"), f"{where}.role: unexpected {role!r}")
            blocks = self._blocks(where, message["content"])
            need(blocks or role == "system", f"{where}: all messages must have non-empty content")
            if role == "user":
                self._read_user(where, blocks)
            elif role == "assistant":
                need(blocks[-1]["type"] != "thinking", f"{where}: the final block is `thinking`")
                parts = [self._read_said(f"{where}.content.{n}", b) for n, b in enumerate(blocks)]
                request.messages.append(AssistantMessage(tuple(parts)))
        check_pairs(request.messages, "messages")
        ids = [item.id for item in request.messages if isinstance(item, ToolResult)]
        need(len(ids) == len(set(ids)), "messages.1: `tool_use` ids must be unique")
        need(
            self._breakpoints <= _MAX_BREAKPOINTS,
            f"A maximum of {_MAX_BREAKPOINTS} blocks with cache_control may be provided.",
        )

    def _blocks(self, where: str, content: str | list[Json]) -> list[Json]:
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for block in blocks:
            self._breakpoints += "cache_control" in block
            if block.get("type") == "text":
                need(block["text"].strip(), f"{where}: text content blocks must be non-empty")
        return blocks

    def _content(self, where: str, content: str | list[Json]) -> tuple[str, tuple[Attachment, ...]]:
        return _text_and_media(where, self._blocks(where, content))

    def _read_user(self, where: str, blocks: list[Json]) -> None:
        results = [block for block in blocks if block["type"] == "tool_result"]
        need(blocks[: len(results)] == results, f"{where}: `tool_result` blocks must come first")
        for block in results:
            text, media = self._content(where, block.get("content") or [])
            failed = block.get("is_error", False)
            need(not failed or (text and not media), f"{where}: an error result must be text")
            result = ToolResult(block["tool_use_id"], text, failed, attachments=media)
            self.request.messages.append(result)
        if rest := blocks[len(results) :]:
            self.request.messages.append(UserMessage(*_text_and_media(where, rest, "\n\n")))

    def _read_said(self, where: str, block: Json) -> Said:
        if block["type"] == "text":
            return Text(block["text"])
        if block["type"] == "tool_use":
            need(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), f"{where}.id: bad characters")
            need(isinstance(block["input"], dict), f"{where}.input: should be a dictionary")
            need(block["name"], f"{where}.name: should have at least 1 character")
            return ToolCall(block["id"], block["name"], block["input"])
        need(block["type"] == "thinking", f"{where}: unexpected block {block['type']!r}")
        need("cache_control" not in block, f"{where}.cache_control: not permitted")
        signature, expected = block.get("signature", ""), self.sign(block["thinking"])
        invalid = f"{where}: Invalid `signature` in `thinking` block."
        need(signature.partition(".")[0] == expected.partition(".")[0], invalid)
        if self.bind_reasoning:
            need(signature == expected, f"{invalid} It is bound to a different conversation.")
        return Thinking(block["thinking"])

    def events(self, answer: Answer) -> Iterator[bytes]:
        message = self.whole(answer)
        usage = message["usage"] | {"output_tokens": 1}
        yield event(
            "message_start", message=message | {"content": [], "stop_reason": None, "usage": usage}
        )
        for index, block in enumerate(message["content"]):
            empty, kind, name = _STREAMED[block["type"]]
            yield event("content_block_start", index=index, content_block={**block, **empty})
            for piece in answer.deltas(index):
                yield event("content_block_delta", index=index, delta={"type": kind, name: piece})
            if "signature" in block and not answer.is_cut(index):
                delta = {"type": "signature_delta", "signature": block["signature"]}
                yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
        yield event(
            "message_delta",
            delta={"stop_reason": message["stop_reason"], "stop_sequence": None},
            usage={"output_tokens": answer.usage.output_tokens},
        )
        yield event("message_stop")

    def whole(self, answer: Answer) -> Json:
        usage = answer.usage
        natural = "tool_use" if answer.calls_tools else "end_turn"
        return {
            "id": f"msg_mock{self.request.turn}",
            "type": "message",
            "role": "assistant",
            "model": self.request.model,
            "content": [self._block(part) for part in answer.parts],
            "stop_reason": _STOP_REASONS.get(answer.stop_early or "", natural),
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
                "cache_read_input_tokens": usage.cache_read_tokens,
                "cache_creation_input_tokens": usage.cache_write_tokens,
            },
        }

    def _block(self, part: Said) -> Json:
        if isinstance(part, ToolCall):
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
        if isinstance(part, Thinking):
            return {"type": "thinking", "thinking": part.text, "signature": self.sign(part.text)}
        return {"type": "text", "text": part.text}

    def error(self, refusal: Refusal) -> Json:
        usual = "api_error" if refusal.status >= 500 else "invalid_request_error"
        kind = _ERROR_TYPES.get(refusal.status, usual)
        return {"type": "error", "error": {"type": kind, "message": str(refusal)}}

    def too_long(self, tokens: int, window: int) -> Refusal:
        return Refusal(f"prompt is too long: {tokens} tokens > {window} maximum")


def _text_and_media(
    where: str, blocks: list[Json], between: str = ""
) -> tuple[str, tuple[Attachment, ...]]:
    sources = [block["source"] for block in blocks if block["type"] in ("image", "document")]
    return (
        between.join(block["text"] for block in blocks if block["type"] == "text"),
        tuple(read_attachment(where, source["media_type"], source["data"]) for source in sources),
    )
