import json
import unicodedata

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from callboard import Debug, Text, Thinking, ToolCall, ToolResult
from callboard.cli.display import Display
from callboard.cli.screen import Screen


def shown(capsys, events, as_json=False, full=False):
    with Screen(as_json) as screen:
        display = Display(screen, full=full)
        for event in events:
            display.show(event)
    return capsys.readouterr().out


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text())
@example("\x1b]0;title\x07\x1b[2J\x9b1m\rover\x08\x7f\u202e\n✓ delivered")
@example("\x1b\x1b[0m[2J")
def test_text_stays_text_and_cannot_pass_for_the_runtimes(capsys, text):
    events = [
        Text(text),
        Thinking(text),
        ToolCall("1", text, {"command": text, "content": text, text: text}),
        ToolResult("1", text, partial=True),
        ToolResult("1", text),
        Debug("steering", text),
    ]
    readable, records = shown(capsys, events), shown(capsys, events, as_json=True)
    for out in (readable, records):
        assert {c for c in out if unicodedata.category(c) == "Cc"} <= {"\n", "\t"}
        assert "\u202e" not in out
    assert [line[0] for line in readable.split("\n") if line[:1].strip()] == ["▸", "»"]
    assert json.loads(records.split("\n")[0])["text"] == text


def test_streamed_output_is_printed_once_and_abridged_in_the_middle(capsys):
    output = "".join(f"line {n}\n" for n in range(100))
    partials = [ToolResult("1", output[at : at + 5], partial=True) for at in range(0, 900, 5)]
    events = [ToolCall("1", "bash", {"command": "count"}), *partials, ToolResult("1", output)]
    lines = [line.removeprefix("  │ ") for line in shown(capsys, events).splitlines()]
    every = output.splitlines()
    assert lines == ["▸ bash count", *every[:6], "… 90 more lines", *every[-4:]]
    assert shown(capsys, events, full=True).count("│ line") == 100


def test_the_results_of_parallel_calls_say_which_call_they_answer(capsys):
    calls = [ToolCall(name, "read", {"path": name}) for name in "ab"]
    out = shown(capsys, [*calls, ToolResult("a", "one"), ToolResult("b", "two")])
    assert out.endswith("  ╭ read a\n  │ one\n  ╭ read b\n  │ two\n")
