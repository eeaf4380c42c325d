"""The stream parsers, on the dialects of real servers and on damaged input."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callboard.domain.events import Text, Thinking, ToolCall, Usage
from callboard.domain.history import AssistantMessage, Sealed
from callboard.domain.model import ModelError, ModelSettings, Request, ToolSpec
from callboard.harness.providers import AnthropicMessages, OpenAIChat, OpenAIResponses
from callboard.harness.providers.failures import ServerError
from callboard.harness.providers.sse import EventSplitter
from callboard.testing.provider.anthropic import Messages
from callboard.testing.provider.openai import Chat, Responses
from callboard.testing.provider.wire import Answer, Received

LOCAL = {"base_url": "http://localhost:1/v1"}
CHAT = OpenAIChat("m", **LOCAL)
ANTHROPIC = AnthropicMessages("m", **LOCAL)
RESPONSES = OpenAIResponses("m", **LOCAL)
FORMATS = st.sampled_from([(ANTHROPIC, Messages), (CHAT, Chat), (RESPONSES, Responses)])
TOOLS = [ToolSpec("read_file", "", {})]
REQUEST = Request("", [], TOOLS, settings=ModelSettings(max_output_tokens=100))


def parse(model, *chunks):
    reply, splitter = model.reply(REQUEST), EventSplitter()
    for data in [*(data for chunk in chunks for data in splitter.feed(chunk)), *splitter.close()]:
        reply.feed(data)
    reply.finish()
    return reply.parts


def sse(*events):
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def piece(arguments=None, name=None, id=None, index=None, **more):
    function = {"name": name, "arguments": arguments}
    return delta(tool_calls=[{"index": index, "id": id, "function": function, **more}])


STOP = delta("stop")
A, B = '{"a":1}', '{"b":2}'
ONE = [("x", "f", {"a": 1})]
TWO = [*ONE, ("y", "f", {"b": 2})]
NO_IDS = [("", "f", {"a": 1}), ("", "f", {"b": 2})]
DIALECTS = {
    "no id": ([piece(A, "f", index=0), piece(B, "f", index=1)], NO_IDS),
    "no index": ([piece('{"a"', "f", "x"), piece(":1}"), piece(B, "f", "y")], TWO),
    "no id and no index": ([piece(A, "f"), piece("", "f"), piece(B)], NO_IDS),
    "always index 0": ([piece(A, "f", "x", 0), piece("", "f", "y", 0), piece(B, index=0)], TWO),
    "index from 1": ([piece(A, "f", "x", 1), piece(B, "f", "y", 2)], TWO),
    "index moves in mid-call": ([piece('{"a"', "f", "x", 0), piece(":1}", index=1)], ONE),
    "interleaved": (
        [piece("", "f", "x", 0), piece("", "f", "y", 1), piece(B, index=1), piece(A, index=0)],
        TWO,
    ),
    "one id for all": (
        [piece(A, "f", "x", 0), piece(B, "f", "x", 1)],
        [*ONE, ("x", "f", {"b": 2})],
    ),
    "new id each time": ([piece('{"a"', "f", "x", 0), piece(":1}", "f", "z", 0)], ONE),
    "empty labels": ([piece('{"a"', "f", "x", 0), piece(":1}", "", "", 0)], ONE),
    "name repeated": ([piece(p, "f", "x", 0) for p in ('{"a"', ":1}", "")], ONE),
    "name last": ([piece(A, None, "x", 0), piece(None, "f", index=0)], ONE),
    "name in pieces": ([piece("", "read", "x", 0), piece("", "_file")], [("x", "read_file", {})]),
    "arguments as an object": ([piece({"a": 1}, "f", "x", 0)], ONE),
    "arguments encoded twice": ([piece(json.dumps(A), "f", "x", 0)], ONE),
    "arguments so far": ([piece(A[:n], "f", "x", 0) for n in (2, 5, 7)], ONE),
    "arguments sent again": ([piece(p, "f", "x", 0) for p in ('{"a"', ":1}", A)], ONE),
    "a placeholder first": ([piece("{}", "f", "x", 0), piece(A, index=0)], ONE),
    "no arguments": (
        [piece(None, "f", 7), piece("null", "g", 8)],
        [("7", "f", {}), ("8", "g", {})],
    ),
    "nested": (
        [piece('{"a":', "f", "x", 0), piece(A + "}", index=0)],
        [("x", "f", {"a": {"a": 1}})],
    ),
    "function_call": ([delta(function_call={"name": "f", "arguments": A})], NO_IDS[:1]),
    "an empty fragment": ([piece(A, "f", "x", 0), piece(index=1)], ONE),
    "split emoji": (
        [piece('{"a":"\ud83d', "f", "x"), piece('\ude00"}')],
        [("x", "f", {"a": "😀"})],
    ),
}


@pytest.mark.parametrize("events, calls", DIALECTS.values(), ids=DIALECTS)
def test_tool_calls_in_every_dialect_come_out_whole(events, calls):
    assert parse(CHAT, sse(*events, STOP)) == [ToolCall(*call) for call in calls]


@pytest.mark.parametrize(
    "raw", ["{oops", "[1]", f'{{"n": {10**20}}}', r'{"s": "\ud800"}', "[" * 10**5]
)
def test_arguments_that_are_no_storable_object_stay_text(raw):
    assert parse(CHAT, sse(piece(raw, "f", "x"), STOP)) == [ToolCall("x", "f", raw)]


HI = sse(delta(content="Hi"), STOP)
WHOLE = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    "body",
    [
        b"\xef\xbb\xbf" + HI,
        HI.replace(b"\n\n", b"\n"),
        HI.replace(b"data: ", b"data:").rstrip(),
        HI.replace(b'"delta"', b'\ndata: "delta"'),
        b": PROCESSING\n\ndata:\n\n" + sse({"choices": []}, {"choices": None}) + HI,
        sse(delta("", content="Hi", tool_calls=None)) + b"data: [DONE]\n\n",
        sse(delta("eos", content=[{"type": "text", "text": "Hi"}])),
        sse(delta(content="Hi"), WHOLE),
        json.dumps(WHOLE, indent=2).encode(),
    ],
)
def test_a_bent_stream_reads_like_a_clean_one(body):
    assert parse(CHAT, body) == [Text("Hi")]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"data: [DONE]\n\n",
        sse(delta(content="Hi")),
        sse(piece('{"a"', "f", "x")) + b"data: [DONE]\n\n",
        sse(delta("tool_calls")),
        sse(delta("error", content="Hi")),
        sse(delta("length", content="Hi"), STOP),
    ],
)
def test_a_reply_that_is_not_whole_fails(body):
    with pytest.raises(ModelError):
        parse(CHAT, body)


@pytest.mark.parametrize("model", [ANTHROPIC, CHAT, RESPONSES])
@pytest.mark.parametrize("frame", [b'data: {"error":%b}\n\n', b"error: %b\n\n", b'{"error":%b}'])
def test_an_error_inside_a_200_is_an_error(model, frame):
    with pytest.raises(ServerError) as caught:
        parse(model, frame % b'{"code":429,"message":"Slow down"}')
    assert (caught.value.status, caught.value.message) == (429, "Slow down")


def test_an_emoji_split_between_events_is_joined():
    parts = parse(CHAT, sse(delta(content="a\ud83d"), delta(content="\ude00b"), STOP))
    assert parts == [Text("a"), Text("😀b")]


@pytest.mark.parametrize(
    "counts",
    [
        {"completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 60}},
        {"completion_tokens": 5, "prompt_cache_hit_tokens": 60, "prompt_tokens_details": None},
        {"completion_tokens": 2, "total_tokens": 105, "cached_tokens": 60, "cost": 3},
    ],
)
def test_each_way_of_counting_gives_the_same_usage(counts):
    assert parse(CHAT, sse(STOP, {"usage": {"prompt_tokens": 100, **counts}})) == [Usage(40, 5, 60)]


def test_the_cost_that_openrouter_states_is_taken():
    model = OpenAIChat("m", base_url="https://openrouter.ai/api/v1")
    assert parse(model, sse(STOP, {"usage": {"prompt_tokens": 1, "cost": 0.5}}))[0].cost_cents == 50


def test_reasoning_details_and_thought_signatures_go_back_whole():
    head, extra = {"type": "reasoning.text", "index": 0}, {"google": {"thought_signature": "g"}}
    events = [
        delta(reasoning="a", reasoning_details=[head | {"text": "a", "signature": ""}]),
        delta(reasoning="b", reasoning_details=[head | {"text": "b"}, head | {"signature": "s"}]),
        piece(A, "f", "x", extra_content=extra),
    ]
    history = [AssistantMessage(tuple(parse(CHAT, sse(*events, STOP))))]
    encoded = CHAT.transcript(CHAT.origin, frozenset(), 0).encode(history)
    sent = json.loads(b"[%b%b]" % encoded)[1]
    assert sent["reasoning_details"] == [head | {"text": "ab", "signature": "s"}]
    assert sent["tool_calls"][0]["extra_content"] == extra


def test_llama_cpp_opens_a_call_without_input_and_signs_no_thinking():
    events = [
        {"type": "content_block_start", "content_block": {"type": "thinking", "thinking": "hm"}},
        {
            "type": "content_block_start",
            "index": 1,
            "content_block": {"type": "tool_use", "name": "f"},
        },
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": A}},
        {"type": "content_block_delta", "delta": {"signature": ""}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]
    assert parse(ANTHROPIC, sse(*events)) == [Thinking("hm"), ToolCall("", "f", {"a": 1})]


def test_a_response_that_used_the_whole_limit_is_cut_whatever_it_says():
    with pytest.raises(ModelError, match="output limit"):
        parse(
            RESPONSES,
            sse({"type": "response.completed", "response": {"usage": {"output_tokens": 100}}}),
        )


def test_the_phase_of_a_message_goes_back():
    item = {"type": "message", "phase": "commentary", "content": [{"text": "Hi"}]}
    parts = parse(RESPONSES, sse({"type": "response.completed", "response": {"output": [item]}}))
    [sent] = RESPONSES.transcript(RESPONSES.origin, frozenset(), 0).answer(parts)
    assert (sent["phase"], sent["content"][0]["text"]) == ("commentary", "Hi")


WORDS = st.text('ab {}":\\\n\r\u2028😀', min_size=1, max_size=12)
OBJECTS = st.recursive(
    st.just({}), lambda inner: st.dictionaries(WORDS, inner | WORDS, max_size=2), max_leaves=4
)
ANSWERS = st.builds(
    lambda thought, text, calls, size: Answer(
        [Thinking(thought), Text(text), *(ToolCall(f"c{n}", "f", a) for n, a in enumerate(calls))],
        Usage(1, 2, 3, 4),
        size,
    ),
    WORDS,
    WORDS,
    st.lists(OBJECTS, max_size=3),
    st.integers(1, 9),
)
JUNK = st.sampled_from(
    [None, True, -1, 1e300, 10**30, "", "\ud800", "x", [], [None], [{}], {}, {"a": []}]
)


def events_of(kind, answer):
    request = Received(kind.name, {}, {"stream_options": {"include_usage": True}})
    return list(kind(request, bind_reasoning=False).events(answer))


@given(FORMATS, ANSWERS, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 200))
def test_the_reply_is_the_same_however_the_bytes_are_split(format, answer, newline, size):
    body = b"".join(events_of(format[1], answer)).replace(b"\n", newline)
    parts = parse(format[0], *(body[at : at + size] for at in range(0, len(body), size)))
    for kind, expected in zip((Thinking, Text), answer.parts, strict=False):
        assert "".join(part.text for part in parts if isinstance(part, kind)) == expected.text
    assert [part for part in parts if isinstance(part, ToolCall)] == answer.parts[2:]
    assert [part for part in parts if isinstance(part, Usage)][-1] == answer.usage
    assert sum(isinstance(part, Sealed) for part in parts) == 1


@given(FORMATS, ANSWERS, st.floats(0, 1))
def test_a_truncated_body_fails_or_has_every_call(format, answer, share):
    body = b"".join(events_of(format[1], answer))
    try:
        parts = parse(format[0], body[: int(len(body) * share)])
    except ModelError as error:
        assert error.kind == "transient"
    else:
        assert [part for part in parts if isinstance(part, ToolCall)] == answer.parts[2:]


def damage(value, random, junk):
    if not value or not isinstance(value, dict | list) or random.random() < 0.1:
        return junk
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = damage(value[key], random, junk)
    return value


@settings(max_examples=400)
@given(FORMATS, ANSWERS, st.randoms(use_true_random=True), JUNK)
def test_a_damaged_event_gives_a_model_error_or_storable_parts(format, answer, random, junk):
    events = events_of(format[1], answer)
    at = random.randrange(len(events) - 1)
    events[at] = sse(damage(json.loads(events[at].partition(b"data: ")[2]), random, junk))
    try:
        parts = parse(format[0], *events)
    except (ModelError, ServerError):
        return
    kinds = list[Text | Thinking | ToolCall | Sealed | Usage]
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(parts), type=kinds) == parts
