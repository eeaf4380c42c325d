"""The mock's side of Chat Completions and Responses."""

import json
from collections.abc import Iterator
from itertools import count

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
    openai_counts,
    read_call,
    read_data_url,
)

_SHARED_FIELDS = """metadata model parallel_tool_calls prompt_cache_key prompt_cache_options
    prompt_cache_retention safety_identifier service_tier store stream stream_options temperature
    tool_choice tools top_logprobs top_p user"""


def _content(where: str, content: str | list[Json], text_type: str) -> UserMessage:
    if isinstance(content, str):
        return UserMessage(content)
    need(content, f"{where}.content: empty array")
    texts: list[str] = []
    media: list[Attachment] = []
    for piece in content:
        match text_type, piece["type"]:
            case _, kind if kind == text_type:
                texts.append(piece["text"])
            case "text", "image_url":
                media.append(read_data_url(where, piece["image_url"]["url"]))
            case "text", "file":
                media.append(read_data_url(where, piece["file"]["file_data"]))
            case "input_text", "input_image":
                media.append(read_data_url(where, piece["image_url"]))
            case "input_text", "input_file":
                media.append(read_data_url(where, piece["file_data"]))
            case _:
                raise Refusal(f"{where}.content: invalid type {piece['type']!r}")
    return UserMessage("\n\n".join(texts), tuple(media))


class Chat(Format):
    """Reasoning is streamed as `reasoning_content`, as compatible servers do."""

    name = "openai"
    known_fields = frozenset(
        f"""{_SHARED_FIELDS} frequency_penalty logit_bias logprobs max_completion_tokens max_tokens
        messages n presence_penalty reasoning_effort response_format seed stop verbosity""".split()
    )

    def read(self, body: Json) -> None:
        request = self.request
        need(body.get("tools") != [], "Invalid 'tools': empty array.")
        for index, tool in enumerate(body.get("tools", [])):
            function = tool["function"]
            self.offer(f"tools[{index}]", function["name"], function["parameters"])
        need(body["messages"], "Invalid 'messages': empty array.")
        for index, message in enumerate(body["messages"]):
            where, role = f"messages[{index}]", message["role"]
            if role == "assistant":
                request.messages.append(AssistantMessage(tuple(self._said(where, message))))
                continue
            content = _content(where, message["content"], "text")
            need(role == "user" or not content.attachments, f"{where}: only a user sends images")
            if role == "user":
                request.messages.append(content)
            elif role == "tool":
                request.messages.append(ToolResult(message["tool_call_id"], content.text))
            else:
                need(role in ("system", "developer"), f"{where}.role: invalid value {role!r}")
                request.system += content.text
        check_pairs(request.messages, "messages")

    def _said(self, where: str, message: Json) -> Iterator[Said]:
        calls = message.get("tool_calls")
        need(calls != [], f"{where}.tool_calls: empty array")
        need(calls or message.get("content"), f"{where}: needs content or tool_calls")
        if message.get("reasoning_content"):
            yield Thinking(message["reasoning_content"])
        if message.get("content"):
            yield Text(_content(where, message["content"], "text").text)
        for call in calls or ():
            yield read_call(where, call["id"], call["function"], 40)

    def events(self, answer: Answer) -> Iterator[bytes]:
        yield self._delta({"role": "assistant", "content": ""})
        numbers = count()
        for index, part in enumerate(answer.parts):
            if isinstance(part, ToolCall):
                call = {"index": next(numbers)}
                function = {"name": part.name, "arguments": ""}
                head = {"id": part.id, "type": "function", "function": function}
                yield self._delta({"tool_calls": [{**call, **head}]})
                for piece in answer.deltas(index):
                    yield self._delta({"tool_calls": [{**call, "function": {"arguments": piece}}]})
            else:
                name = "content" if isinstance(part, Text) else "reasoning_content"
                for piece in answer.deltas(index):
                    yield self._delta({name: piece})
        early = {"outputLimit": "length", "contentFilter": "content_filter"}
        natural = "tool_calls" if answer.calls_tools else "stop"
        yield self._delta({}, early.get(answer.stop_early or "", natural))
        if self.request.body.get("stream_options", {}).get("include_usage"):
            yield self._chunk(choices=[], usage=openai_counts(answer.usage, "prompt", "completion"))
        yield b"data: [DONE]\n\n"

    def _delta(self, delta: Json, finish_reason: str | None = None) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: object) -> bytes:
        head = {"id": "chatcmpl-mock", "object": "chat.completion.chunk", "created": 0}
        return f"data: {json.dumps({**head, 'model': self.request.model, **fields})}\n\n".encode()


class Responses(Format):
    name = "openai-responses"
    known_fields = frozenset(
        f"""{_SHARED_FIELDS} include input instructions max_output_tokens reasoning text
        truncation""".split()
    )

    def read(self, body: Json) -> None:
        request = self.request
        request.system = body.get("instructions", "")
        for index, tool in enumerate(body.get("tools", [])):
            self.offer(f"tools[{index}]", tool["name"], tool["parameters"])
        items = body["input"]
        need(items, "Invalid 'input': empty.")
        said: list[Said] = []
        for index, item in enumerate(_as_items(items)):
            where, kind = f"input[{index}]", item.get("type", "message")
            if kind == "function_call":
                said.append(read_call(where, item["call_id"], item, 64))
            elif kind == "reasoning":
                said.append(self._reasoning(where, item))
            elif item.get("role") == "assistant":
                said.append(Text(_content(where, item["content"], "output_text").text))
            else:
                self._end_answer(said)
                if kind == "function_call_output":
                    output = _content(where, item["output"], "input_text")
                    result = ToolResult(
                        item["call_id"], output.text, attachments=output.attachments
                    )
                    request.messages.append(result)
                elif item["role"] == "user":
                    request.messages.append(_content(where, item["content"], "input_text"))
                else:
                    request.system += _content(where, item["content"], "input_text").text
        self._end_answer(said)
        check_pairs(request.messages, "input")

    def _end_answer(self, said: list[Said]) -> None:
        if said:
            need(
                not isinstance(said[-1], Thinking),
                "An item of type 'reasoning' was provided without its required following item.",
            )
            self.request.messages.append(AssistantMessage(tuple(said)))
            said.clear()

    def _reasoning(self, where: str, item: Json) -> Thinking:
        if not item.get("encrypted_content"):
            raise Refusal(f"Item with id {item['id']!r} not found. Nothing is stored.", 404)
        text = "".join(piece["text"] for piece in item["summary"])
        need(
            item["encrypted_content"] == self._encrypt(text),
            f"{where}: The encrypted content could not be verified.",
            "invalid_encrypted_content",
        )
        return Thinking(text)

    def _encrypt(self, text: str) -> str:
        return self.sign(text).partition(".")[0]

    def events(self, answer: Answer) -> Iterator[bytes]:
        numbers = count()
        for kind, fields in self._events(answer):
            yield event(f"response.{kind}", sequence_number=next(numbers), **fields)

    def _events(self, answer: Answer) -> Iterator[tuple[str, Json]]:
        output: list[Json] = []
        response = {"id": "resp_mock", "object": "response", "model": self.request.model}
        yield "created", {"response": {**response, "status": "in_progress", "output": []}}
        for index, part in enumerate(answer.parts):
            deltas = answer.deltas(index)
            status = "incomplete" if answer.is_cut(index) else "completed"
            item_id = f"item_{self.request.turn}_{index}"
            item: Json = self._item(part, "".join(deltas)) | {"id": item_id, "status": status}
            output.append(item)
            at = {"output_index": index, "item_id": item_id}
            if isinstance(part, ToolCall):
                yield "output_item.added", at | {"item": item | {"arguments": ""}}
                kind = "function_call_arguments"
            elif isinstance(part, Thinking):
                empty: Json = {"summary": [], "encrypted_content": "partial"}
                yield "output_item.added", at | {"item": item | empty}
                kind, at = "reasoning_summary_text", at | {"summary_index": 0}
            else:
                yield "output_item.added", at | {"item": item | {"content": []}}
                kind, at = "output_text", at | {"content_index": 0}
                yield "content_part.added", at | {"part": item["content"][0] | {"text": ""}}
            for piece in deltas:
                yield f"{kind}.delta", at | {"delta": piece}
            yield "output_item.done", {"output_index": index, "item": item}
        early = {"outputLimit": "max_output_tokens", "contentFilter": "content_filter"}
        reason = early.get(answer.stop_early or "")
        status = "incomplete" if reason else "completed"
        end = {
            "status": status,
            "output": output,
            "incomplete_details": reason and {"reason": reason},
            "usage": openai_counts(answer.usage, "input", "output"),
        }
        yield status, {"response": {**response, **end}}

    def _item(self, part: Said, text: str) -> Json:
        if isinstance(part, ToolCall):
            return {
                "type": "function_call",
                "call_id": part.id,
                "name": part.name,
                "arguments": text,
            }
        if isinstance(part, Thinking):
            summary = [{"type": "summary_text", "text": text}]
            return {
                "type": "reasoning",
                "summary": summary,
                "encrypted_content": self._encrypt(text),
            }
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"type": "message", "role": "assistant", "content": content}


def _as_items(items: str | list[Json]) -> list[Json]:
    return [{"role": "user", "content": items}] if isinstance(items, str) else items
