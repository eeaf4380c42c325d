"""Whatever a program prints, and however it is split, the parsers keep the run's record sound."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard import ModelError, Text, ToolCall, ToolResult
from callboard.adapters.acp_updates import Updates
from callboard.adapters.claude_code import Stream
from callboard.adapters.lines import LineSplitter, decode
from callboard.adapters.recorder import Recorder
from callboard.domain.dispatch import Progress
from callboard.store.batch import encode
from tests.support import assert_paired

ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
) | st.sampled_from(["\ud83d", 10**30, {"\ud83d": "\udc00"}])
IDS = st.sampled_from("abc")
NOISE = st.binary(max_size=20) | st.sampled_from(
    [b"", b"\r", b'{"type":"fresh"}', b'{"type":', b"[" * 100_000, b"x" * 2 * 2**20]
)


def shaped(**fields):
    """An object that has these fields, each of them right or else anything at all."""
    right = {key: st.just(each) if type(each) is str else each for key, each in fields.items()}
    return st.fixed_dictionaries(right) | st.fixed_dictionaries(
        {key: each | ANYTHING for key, each in right.items()}
    )


def blocks(kind, block):
    return shaped(type=kind, message=shaped(id=IDS, content=st.lists(block, max_size=3)))


CLAUDE = st.one_of(
    blocks("assistant", shaped(type="tool_use", id=IDS, name="Bash", input=ANYTHING)),
    blocks("assistant", shaped(type="text", text="Hi")),
    blocks(
        "user", shaped(type="tool_result", tool_use_id=IDS, content="x", is_error=st.just(True))
    ),
    shaped(type="stream_event", event=shaped(type="content_block_delta", delta=shaped(text="Hi"))),
    shaped(type="stream_event", event=shaped(type="message_start", message=shaped(id=IDS))),
    shaped(type="system", subtype="api_retry", error="overloaded"),
    shaped(type="system", subtype="init", session_id="s", mcp_servers=st.just([])),
    shaped(type="result", is_error=st.booleans(), result="No", api_error_status=st.just(529)),
)
ACP = shaped(sessionUpdate="agent_message_chunk", content=shaped(text="Hi")) | shaped(
    sessionUpdate=st.sampled_from(["tool_call", "tool_call_update"]),
    toolCallId=IDS,
    title="bash",
    status=st.sampled_from(["pending", "in_progress", "completed", "failed"]),
    rawInput=ANYTHING,
    content=st.lists(shaped(content=shaped(text="x")), max_size=2),
)


class Pages:
    """Takes what a journal is given, if the store could."""

    def __init__(self):
        self.progress, self.stream = Progress(), SimpleNamespace(seq=0)
        self.events, self.messages = [], []

    def emit(self, event):
        self.events.append(encode(event) and event)

    output = emit

    def delta(self, kind, text):
        self.emit(kind(text))

    def discard(self, first_seq, why):
        self.events.append("discard")

    def append(self, entry):
        self.messages.append(encode(entry) and entry)


def parser_of(adapter):
    pages = Pages()
    recorder = Recorder(pages, str, lambda: None, len)
    seat = SimpleNamespace(recorder=recorder, kit=SimpleNamespace(tools={}), session_id=None)
    seat.use_session = str.encode
    return adapter(seat), recorder, pages


def messages_in(data, size):
    splitter = LineSplitter()
    size = max(size, len(data) // 500)
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    lines = [line for chunk in (*chunks, b"") for line in splitter.feed(chunk)]
    return [message for message in map(decode, lines) if message is not None]


@given(st.lists(st.dictionaries(st.text(), st.text()) | NOISE), st.integers(1, 99), st.booleans())
def test_each_object_is_read_whatever_is_between_and_wherever_the_bytes_split(items, size, crlf):
    lines = [
        b"#" + each.replace(b"\n", b"") if type(each) is bytes else json.dumps(each).encode()
        for each in items
    ]
    data = (b"\r\n" if crlf else b"\n").join(lines)
    assert messages_in(data, size) == [each for each in items if type(each) is dict]


@pytest.mark.parametrize(("adapter", "lines"), [(Stream, CLAUDE), (Updates, ACP)])
@given(data=st.data())
def test_each_call_gets_one_result_and_all_can_be_stored(adapter, lines, data):
    printed = data.draw(st.lists(lines.map(lambda m: json.dumps(m).encode()) | NOISE, min_size=8))
    parser, recorder, pages = parser_of(adapter)
    try:
        for message in messages_in(b"\n".join(printed), data.draw(st.integers(1, 99))):
            parser.feed(message)
        recorder.finish()
    except ModelError:
        recorder.close()
    assert_paired(pages)
    calls, results = ([e.id for e in pages.events if type(e) is k] for k in (ToolCall, ToolResult))
    assert sorted(calls) == sorted(results)


def test_a_line_past_the_limit_ends_the_run():
    with pytest.raises(ModelError, match="more than 10 bytes"):
        LineSplitter(10).feed(b"x" * 11)


def test_a_reply_that_claude_code_tries_again_is_discarded():
    parser, recorder, pages = parser_of(Stream)
    for text in ("Half", "Whole"):
        parser.feed({"type": "stream_event", "event": {"type": "message_start"}})
        delta = {"type": "content_block_delta", "delta": {"text": text}}
        parser.feed({"type": "stream_event", "event": delta})
    assert recorder.finish() == "Whole"
    assert pages.events == [Text("Half"), "discard", Text("Whole")]
