"""What the providers send. The mock refuses whatever the real API would."""

import json

import pytest

from callboard.domain.attachments import Attachment
from callboard.domain.events import Text, Thinking, ToolCall, ToolResult
from callboard.domain.history import AssistantMessage, Sealed, UserMessage
from callboard.domain.model import ModelSettings, ToolSpec
from callboard.testing.provider import HttpError, RejectAttachment

pytestmark = pytest.mark.anyio

PNG = Attachment(b"\x89PNG one", "image/png")
PDF = Attachment(b"%PDF-1.4", "application/pdf")
HELLO = UserMessage("Hello")
ECHO = ToolSpec("echo", "Echo.", {"type": "object", "properties": {}})


def said(*parts):
    return AssistantMessage(parts)


def tool_turn(call_id, name="echo", arguments="{broken", content="", **result):
    return [said(ToolCall(call_id, name, arguments)), ToolResult(call_id, content, **result)]


AWKWARD = [
    said(Text("I spoke first.")),
    HELLO,
    UserMessage("Hello again"),
    said(),
    UserMessage(" "),
    said(Thinking("only thought"), Sealed("elsewhere", '{"type":"thinking"}'), Text("\n")),
    *tool_turn("functions.echo:0"),
    *tool_turn("x" * 500, name="no such.tool", is_error=True),
    *tool_turn("same", name="", arguments={"n": 1}),
    *tool_turn("same", content="see", is_error=True, attachments=(PNG,)),
    UserMessage("steering"),
    said(Text("One.")),
    said(Text("Two.")),
]


async def test_an_awkward_history_is_accepted_and_the_memo_changes_nothing(wire, prefix):
    wired = wire(prefix, lambda request: "Fine.")
    memo = {}
    for end in range(1, len(AWKWARD) + 1):
        last = AWKWARD[end - 1]
        if isinstance(last, AssistantMessage) and last.calls:
            continue
        assert (await wired.ask(*AWKWARD[:end], memo=memo)).error is None
        assert (await wired.ask(*AWKWARD[:end])).error is None
        assert wired.mock.requests[-1].body == wired.mock.requests[-2].body
    sent = json.dumps(wired.mock.requests[-1].body)
    assert all(words in sent for words in ("Hello again", "{broken", "steering", "Two."))
    assert "only thought" not in sent


async def test_old_messages_are_not_read_again(wire, prefix):
    wired = wire(prefix, lambda request: "Fine.")
    history = [HELLO, *(item for n in range(5) for item in tool_turn(f"c{n}"))]
    memo = {}
    await wired.ask(*history, memo=memo)
    await wired.ask(*[None] * 7, *history[7:], *tool_turn("c5"), memo=memo)
    first, second = wired.mock.requests
    assert second.messages[:11] == first.messages
    assert len(second.messages) == 13


async def test_images_and_pdfs_travel_in_messages_and_in_results(wire, prefix):
    wired = wire(prefix, ["Seen."])
    history = [UserMessage("", (PNG, PDF)), *tool_turn("c", attachments=(PDF, PNG))]
    assert (await wired.ask(*history)).text == "Seen."
    assert wired.mock.requests[0].attachments == [PNG, PDF, PDF, PNG]


async def test_a_rejected_attachment_is_rejected_until_it_is_left_out(wire, prefix):
    wired = wire(prefix, [RejectAttachment(), "Fine."])
    for history in ([UserMessage("Look", (PNG,))], [UserMessage("Look", (PNG,)), HELLO]):
        assert (await wired.ask(*history)).error.kind == "rejected"
    assert (await wired.ask(HELLO)).text == "Fine."


async def test_reasoning_goes_back_only_to_the_model_that_made_it(wire, prefix):
    wired = wire(prefix, lambda request: [Thinking("private"), "Hi"])
    first = await wired.ask()
    others = {"anthropic:test", "openai:test", "openai-responses:test", f"{prefix}:other"}
    for model in sorted(others):
        assert (await wired.ask(HELLO, first.message, HELLO, model=model)).error is None
        assert ("private" in json.dumps(wired.mock.requests[-1].body)) == (model == wired.name)


@pytest.mark.parametrize("prefix", ["anthropic", "openai-responses"])
async def test_reasoning_that_the_provider_disowns_is_left_out_of_the_retry(wire, prefix):
    wired = wire(prefix, lambda request: [Thinking("private"), "Hi"])
    sealed = (await wired.ask()).sealed[0]
    changed = Sealed(sealed.origin, sealed.data.replace("private", "changed"))
    history, memo = [HELLO, said(changed, Text("Hi")), HELLO], {}
    error = (await wired.ask(*history, memo=memo)).error
    assert (error.kind, error.retry_after_s) == ("transient", 0)
    retry = await wired.ask(*history, memo=memo)
    await wired.ask(*history, retry.message, HELLO, memo=memo)
    answers = wired.mock.requests[-1].messages[1::2]
    assert answers == [said(Text("Hi")), said(Thinking("private"), Text("Hi"))]


async def test_thinking_bound_to_an_old_prompt_costs_one_refusal_in_all(wire):
    wired = wire("anthropic", lambda request: [Thinking("hm"), "Hi"], bind_reasoning=True)
    history = [HELLO]
    for run in range(4):
        memo = {}
        while (outcome := await wired.ask(*history, system=f"Run {run}", memo=memo)).error:
            assert outcome.error.kind == "transient"
        history += [outcome.message, HELLO]
    assert [bool(request.error) for request in wired.mock.requests].count(True) == 1


async def test_cache_breakpoints_sit_on_the_stable_prompt_and_move_with_the_history(wire):
    wired = wire("anthropic", ["Hi"])
    history = [HELLO, *(item for n in range(4) for item in tool_turn(f"c{n}"))]
    await wired.ask(*history, system="stable,", varying_system=" then not", tools=[ECHO])
    body = wired.mock.requests[0].body
    marks = [(block["text"], "cache_control" in block) for block in body["system"]]
    assert marks == [("stable,", True), (" then not", False)]
    assert [n for n, m in enumerate(body["messages"]) if "cache_control" in str(m)] == [6, 8]


@pytest.mark.parametrize(
    "model, expected",
    [
        ("anthropic:claude-sonnet-4-5", {"thinking": {"type": "enabled", "budget_tokens": 3000}}),
        ("anthropic:claude-opus-4-20250514", {"max_tokens": 4000, "output_config": None}),
        ("anthropic:claude-opus-4-6", {"output_config": {"effort": "high"}}),
        ("anthropic:claude-opus-5", {"thinking": {"type": "adaptive", "display": "summarized"}}),
        ("openai:x", {"reasoning_effort": "high", "max_tokens": 4000}),
        (
            "openai-responses:x",
            {"reasoning": {"effort": "high", "summary": "auto"}, "store": False},
        ),
    ],
)
async def test_settings_take_each_models_form(wire, model, expected):
    wired = wire("openai", ["Hi"])
    settings = ModelSettings(thinking="high", max_output_tokens=4000, extra_body={"top_p": 0.5})
    assert (await wired.ask(model=model, settings=settings, tools=[ECHO])).error is None
    request = wired.mock.requests[0]
    assert {key: request.body.get(key) for key in expected} == expected
    assert (request.body["top_p"], request.tools, request.system) == (0.5, ["echo"], "Be brief.")


@pytest.mark.parametrize(
    "fields",
    [
        {"settings": ModelSettings(extra_body={"nonsense": 1})},
        {"settings": ModelSettings(extra_body={"top_p": object()})},
        {"tools": [ToolSpec("view_image", "", {"type": "string"})]},
    ],
)
async def test_a_bad_setting_or_tool_does_not_blame_the_messages(wire, prefix, fields):
    outcome = await wire(prefix, ["Hi"]).ask(UserMessage("Look", (PNG,)), **fields)
    assert outcome.error.kind == "refused"


@pytest.mark.parametrize(
    "prefix, complaint, gone, added",
    [
        ("openai", "Unrecognized request argument: stream_options", "stream_options", ""),
        ("openai", "Use 'max_completion_tokens' instead.", '"max_tokens', "max_completion"),
        ("openai", "Tool call id was call_1 but must have a length of 9.", "call_1", ""),
        ("openai", "Unexpected role 'user' after role 'tool'", None, "I have the results"),
        ("openai", "The `reasoning_content` must be passed back", None, "reasoning_content"),
        ("openai-responses", "Unsupported: 'reasoning.summary'", "summary", ""),
        ("openai-responses", "Encrypted content is not supported", "encrypted", ""),
        ("anthropic", "max_tokens: 32000 > 8192, the maximum", "32000", "4096"),
    ],
)
async def test_a_servers_complaint_about_an_optional_part_is_heeded_once(
    wire, prefix, complaint, gone, added
):
    wired = wire(prefix, [HttpError(400, complaint)] * 2)
    limit = 99 if prefix == "openai" else None
    fields = {"settings": ModelSettings(thinking="low", max_output_tokens=limit), "memo": {}}
    history = [HELLO, *tool_turn("call_1"), HELLO]
    kinds = [(await wired.ask(*history, **fields)).error.kind for _ in range(2)]
    assert kinds == ["transient", "refused"]
    before, after = (json.dumps(request.body) for request in wired.mock.requests)
    assert gone is None or (gone in before and gone not in after)
    assert not added or (added in after and added not in before)
