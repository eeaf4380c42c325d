"""The demo's model. It keeps no state: each turn is decided from the history that it is sent."""

import re
import shlex
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Final

import anyio

from callboard.domain.events import Text, Thinking, ToolCall, ToolResult
from callboard.domain.history import AssistantMessage, HistoryItem, UserMessage
from callboard.domain.model import Part, Request

TASK: Final = "test_leap.py fails. Please fix it."
STEER: Final = "Also add a line to CHANGES.md."
ENTRY: Final = "- 2000 is a leap year."
WORD_S: Final = 0.018
MAX_TURNS: Final = 20


def _call(name: str, **arguments: str) -> ToolCall:
    return ToolCall("", name, arguments)


TEST: Final = _call("bash", command=f"{shlex.quote(Path(sys.executable).name)} -B test_leap.py")
READ_CODE: Final = _call("read", path="leap.py")
FIX: Final = _call(
    "edit", path="leap.py", old="year % 100 != 0", new="(year % 100 != 0 or year % 400 == 0)"
)
APPEND: Final = _call("bash", command=f"echo '{ENTRY}' | tee -a CHANGES.md")
# The sleep holds the call open, so that the kill is sure to land inside it.
SLOW_APPEND: Final = _call("bash", command=f"echo '{ENTRY}' | tee -a CHANGES.md; sleep 20")
READ_CHANGES: Final = _call("read", path="CHANGES.md")


async def scripted(request: Request) -> AsyncIterator[Part]:
    for part in next_turn(request.messages):
        if isinstance(part, ToolCall):
            yield part
        else:
            for word in re.findall(r"\S+\s*", part.text):
                await anyio.sleep(WORD_S)
                yield type(part)(word)


def next_turn(history: Sequence[HistoryItem]) -> list[Text | Thinking | ToolCall]:
    told = "\n".join(item.text for item in history if isinstance(item, UserMessage))
    calls = [call for item in history if isinstance(item, AssistantMessage) for call in item.calls]
    results = [item for item in history if isinstance(item, ToolResult)]
    if not calls:
        return [Text("I'll run the test first, to see how it fails."), TEST]
    result = results[-1]
    last = ToolCall("", calls[-1].name, calls[-1].arguments)
    fixed = any(call.name == FIX.name for call in calls)
    noted = any(ENTRY in each.content for each in results)

    if len(calls) > MAX_TURNS:
        return [Text("I am getting nowhere, so I'll stop.")]
    if "outcome is unknown" in result.content:
        return [
            Thinking("If that line was appended, a second try would add it twice."),
            Text("I don't know whether my last command took effect. I'll look before I repeat it."),
            READ_CHANGES,
        ]
    if last == TEST and "FAILED" in result.content and not fixed:
        if "this is a loop" in told:
            return [Text("True, running it again changes nothing. I'll read the code."), READ_CODE]
        return [Text("Perhaps it is flaky. Once more."), TEST]
    if result.is_error:
        return [Text("That failed in a way that my script does not cover.")]
    if last == READ_CODE:
        return [
            Thinking("It leaves out every century, but each fourth century is a leap year."),
            Text("The rule for 400 years is missing."),
            FIX,
        ]
    if last == READ_CHANGES and not noted:
        return [Text("The line is not there, so I'll add it."), APPEND]
    if last == READ_CHANGES:
        return [Text("The line is there, so I won't add it again. Now the test."), TEST]
    if STEER in told and not noted:
        return [Text("You asked for a line in CHANGES.md too."), SLOW_APPEND]
    if last != TEST:
        return [Text("Now the test."), TEST]
    return [Text("Fixed: is_leap now knows that every 400th year is a leap year. The test passes.")]
