"""The three providers against the mock, over real sockets."""

import logging
import socket
import traceback
from contextlib import aclosing

import anyio
import pytest

from callboard.domain.events import Text, Thinking, ToolCall, ToolResult, Usage
from callboard.domain.history import UserMessage
from callboard.domain.model import Request
from callboard.testing.provider import (
    Cut,
    Garbage,
    HttpError,
    RateLimit,
    RawBody,
    Silence,
    StopEarly,
)
from tests.harness.providers.conftest import until

pytestmark = pytest.mark.anyio

CALL = ToolCall("call_1", "write", {"path": "é😀.txt", "content": '{"a": {"b": 1}}\n' * 3})
REPLY = [Thinking("First I should think this over."), Text("Writing the file 😀 now."), CALL]
HELLO = UserMessage("Hello")


@pytest.mark.usefixtures("patient_drain")
async def test_a_reply_streams_and_goes_back_with_its_reasoning(wire, prefix):
    wired = wire(prefix, [REPLY, "Done."], delta_chars=5)
    first = await wired.ask()
    assert first.error is None
    assert (first.thinking, first.text, first.calls) == (REPLY[0].text, REPLY[1].text, [CALL])
    assert len(first.of(Text)) > 1

    second = await wired.ask(HELLO, first.message, ToolResult("call_1", "ok"))
    assert second.text == "Done."
    sent = wired.mock.requests[1].messages[1]
    assert (sent.parts[0], sent.calls) == (REPLY[0], [CALL])
    assert wired.mock.connections_accepted == 1


async def test_each_token_is_counted_and_priced_once(wire, prefix):
    name = "claude-sonnet-4-5" if prefix == "anthropic" else "gpt-4.1"
    wired = wire(prefix, [["Hi", Usage(1000, 100, 9000, 0)], ["Hi", Usage(1, 2, 3, 4)]], name=name)
    usage = (await wired.ask()).usage
    assert usage == Usage(1000, 100, 9000, 0)
    expected = 0.3 + 0.15 + 0.27 if prefix == "anthropic" else 0.2 + 0.08 + 0.45
    assert wired.models.resolve(wired.name).cents(usage) == pytest.approx(expected)
    assert (await wired.ask()).usage == Usage(1, 2, 3, 4)


@pytest.mark.parametrize("clean", [False, True])
async def test_a_stream_cut_anywhere_is_transient_or_was_already_whole(wire, prefix, clean):
    wired = wire(prefix, lambda request: REPLY)
    whole = await wired.ask()
    failures = 0
    for after in range(25):
        wired.mock.inject(Cut(after, clean))
        outcome = await wired.ask()
        if outcome.error is None:
            assert outcome.message == whole.message
        else:
            failures += 1
            assert (outcome.error.kind, outcome.error.code) == ("transient", "cut")
            assert outcome.calls == []
            assert outcome.sealed in ([], whole.sealed)
    assert 12 < failures < 25


async def test_garbage_is_transient(wire, prefix):
    page = RawBody(b"<html>\x1b[2JSign in to the Wi-Fi</html>", content_type="text/html")
    wired = wire(prefix, [Garbage(), page, REPLY])
    for _ in range(2):
        error = (await wired.ask()).error
        assert (error.kind, error.code) == ("transient", "garbled")
        assert str(error).isprintable()
    assert (await wired.ask()).calls == [CALL]


@pytest.mark.parametrize("last", REPLY)
@pytest.mark.parametrize(
    "reason, kind", [("outputLimit", "refused"), ("contentFilter", "rejected")]
)
async def test_a_reply_stopped_by_the_provider_fails_and_is_paid_for(
    wire, prefix, last, reason, kind
):
    outcome = await wire(prefix, [[last, Usage(5, 7), StopEarly(reason)]]).ask()
    assert (outcome.error.kind, outcome.error.code) == (kind, reason)
    assert (outcome.calls, outcome.usage) == ([], Usage(5, 7))


async def test_a_stop_during_thinking_leaves_nothing_to_send_back(wire, prefix):
    wired = wire(prefix, [Silence(after=3), REPLY])
    parts = []
    with anyio.CancelScope() as scope:
        async with aclosing(wired.model.stream(Request("", [HELLO]))) as stream:
            async for part in stream:
                parts.append(part)
                if isinstance(part, Thinking):
                    scope.cancel()
    assert {type(part) for part in parts} - {Usage} == {Thinking}
    await until(lambda: wired.mock.connections_open == 0)
    assert (await wired.ask()).calls == [CALL]


async def test_closing_a_stream_early_frees_its_slot_and_its_socket(wire, prefix):
    wired = wire(prefix, [Silence(), REPLY], limits={"max_concurrent_requests": 1})
    async with aclosing(wired.model.stream(Request("", [HELLO]))) as stream:
        await anext(stream)
    await until(lambda: wired.mock.connections_open == 0)
    assert (await wired.ask()).error is None


async def test_a_cancellation_at_any_moment_leaks_nothing(wire, prefix):
    wired = wire(prefix, lambda request: REPLY, limits={"max_concurrent_requests": 1})
    for steps in range(0, 60, 2):
        async with anyio.create_task_group() as group:
            group.start_soon(wired.ask)
            for _ in range(steps):
                await anyio.lowlevel.checkpoint()
            group.cancel_scope.cancel()
    assert (await wired.ask()).calls == [CALL]
    await wired.models.aclose()
    await until(lambda: wired.mock.connections_open == 0)


@pytest.mark.parametrize("silence", [Silence(0), Silence(), Silence(keep_alive_s=0.005)])
async def test_a_silent_stream_times_out(wire, prefix, silence):
    wired = wire(prefix, [silence, REPLY], limits={"idle_timeout_s": 0.05})
    error = (await wired.ask()).error
    assert (error.kind, error.code) == ("transient", "idleTimeout")


async def test_a_429_says_how_long_to_wait_and_tightens_the_credential(wire, prefix):
    wired = wire(prefix, [RateLimit(2)])
    error = (await wired.ask()).error
    assert (error.kind, error.retry_after_s) == ("transient", 2)
    assert len(wired.mock.requests) == 1
    assert wired.models.resolve(f"{prefix}:other").model.endpoint.throttle.limit == 1


async def test_an_empty_purse_is_not_a_rate_limit(wire):
    wired = wire("openai", [HttpError(429, "You exceeded your quota.", "insufficient_quota")])
    assert (await wired.ask()).error.kind == "refused"
    assert wired.model.endpoint.throttle.limit > 1


@pytest.mark.parametrize("key", ["sk-very-secret-key", "sk-very-secret\nkey", "sk-very-secret-é"])
async def test_a_bad_key_names_its_source_and_is_never_shown(wire, prefix, key, caplog):
    caplog.set_level(logging.DEBUG)
    variable = "ANTHROPIC_API_KEY" if prefix == "anthropic" else "OPENAI_API_KEY"
    wired = wire(prefix, ["Hi"], env={variable: key})
    error = (await wired.ask()).error
    assert error.kind == "refused"
    assert f"environment {variable}" in str(error)
    shown = [*traceback.format_exception(error), caplog.text, repr(vars(wired.model))]
    assert "very-secret" not in "".join(shown)


async def test_a_request_that_does_not_fit_is_too_long(wire, prefix):
    outcome = await wire(prefix, ["Hi"], context_window=100).ask(UserMessage("word " * 200))
    assert outcome.error.kind == "tooLong"


async def test_a_server_that_is_down_is_transient(wire, prefix):
    with socket.socket() as held:  # So that nothing else listens on the port.
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}"
        env = {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}
        error = (await wire(prefix, [], env=env).ask()).error
    assert (error.kind, error.code) == ("transient", "unreachable")


async def test_only_a_stale_connection_is_retried_and_only_once(wire):
    body = b'data: {"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}\n\n'
    answers = [True, False, True, False, False, False]

    async def serve(client):
        async with client:
            while True:
                request = b""
                while not request.endswith(b"]}"):
                    request += await client.receive()
                if not answers.pop(0):
                    return
                await client.send(
                    b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % len(body) + body
                )

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    port = listener.extra(anyio.abc.SocketAttribute.local_port)
    wired = wire("openai", [], env={"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"})
    async with listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, serve)
        outcomes = [await wired.ask() for _ in range(4)]
        group.cancel_scope.cancel()
    assert [outcome.text or outcome.error.code for outcome in outcomes] == [
        "Hi",
        "Hi",
        "cut",
        "cut",
    ]
    assert answers == []


@pytest.mark.usefixtures("patient_drain")
async def test_concurrent_requests_stay_within_the_bound(wire):
    wired = wire("openai", lambda request: "Hi", limits={"max_concurrent_requests": 5})
    async with anyio.create_task_group() as group:
        for _ in range(40):
            group.start_soon(wired.ask)
    assert (len(wired.mock.requests), wired.mock.connections_accepted) == (40, 5)
