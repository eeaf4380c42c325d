"""What an outside agent does, as events and as entries of its thread."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import msgspec
from msgspec.structs import replace

from callboard.domain.dispatch import INTERRUPTED
from callboard.domain.events import Debug, Text, Thinking, ToolCall, ToolResult, Usage
from callboard.domain.history import AssistantMessage
from callboard.domain.limits import MAX_REPLY_CHARS
from callboard.domain.model import ModelError
from callboard.domain.text import clip, scrub
from callboard.harness.tool import MAX_RESULT_CHARS
from callboard.store.journal import MAX_UNSTORED_EVENTS, Journal

MAX_OPEN_CALLS: Final = 1_000
MAX_NOTICE_CHARS: Final = 2_000


@dataclass(slots=True)
class _Step:
    said: tuple[Text | Thinking, ...]
    call: ToolCall
    result: ToolResult | None = None


class Recorder:
    """Events go out as they come. The thread gets one call at a time, each followed by its result.

    So the thread stays a history that any model takes, in whatever order the calls end.
    `on_change` hears of each call and each result, and `on_output` of the program's own results.
    """

    def __init__(
        self,
        journal: Journal,
        redact: Callable[[str], str],
        on_change: Callable[[], None],
        on_output: Callable[[str], None],
    ) -> None:
        self._journal = journal
        self._redact = redact
        self._on_change = on_change
        self._on_output = on_output
        self.running: dict[str, _Step] = {}
        self._backlog: deque[_Step] = deque()
        self._said: list[Text | Thinking] = []
        self._pieces: list[tuple[type[Text | Thinking], list[str]]] = []
        self._first_seq = self._chars = 0
        self._usages: list[Usage] = []

    def say(self, kind: type[Text | Thinking], text: str) -> None:
        """A delta, which is provisional until `seal`."""
        if not text:
            return
        self._chars += len(text)
        if self._chars > MAX_REPLY_CHARS:
            raise ModelError(f"The reply passed {MAX_REPLY_CHARS:,} characters.", "refused")
        if not self._pieces:
            self._first_seq = self._journal.stream.seq + 1
        if not self._pieces or self._pieces[-1][0] is not kind:
            self._pieces.append((kind, []))
        self._pieces[-1][1].append(text)
        self._journal.delta(kind, self._redact(text))

    def seal(self) -> None:
        self._said += [kind(self._redact("".join(texts))) for kind, texts in self._pieces]
        self._pieces.clear()
        self.count_usage()

    def discard(self) -> None:
        if self._pieces:
            self._journal.discard(self._first_seq, "The reply was not finished.")
            self._pieces.clear()
        self.count_usage()

    def meter(self, usage: Usage) -> None:
        """The gateway sees a call end before its last words are read, and must not cut in."""
        self._usages.append(usage)
        if not self._pieces:
            self.count_usage()

    def count_usage(self) -> None:
        for usage in self._usages:
            self._journal.meter(usage)
        self._usages.clear()

    def notice(self, code: str, text: str) -> None:
        self._journal.emit(Debug(code, clip(self._redact(scrub(text)), MAX_NOTICE_CHARS)))

    def call(self, call: ToolCall) -> None:
        """A call is under way. To hear of it again changes nothing."""
        if call.id in self.running:
            return
        if len(self.running) >= MAX_OPEN_CALLS:
            raise ModelError(f"More than {MAX_OPEN_CALLS:,} calls ran at once.", "refused")
        self.seal()
        arguments = msgspec.json.encode(call.arguments).decode()
        if (masked := self._redact(arguments)) != arguments:
            call = replace(call, arguments=masked)
        self._journal.progress.turns += not self.running
        step = self.running[call.id] = _Step(tuple(self._said), call)
        self._said, self._chars = [], 0
        self._backlog.append(step)
        if len(self._backlog) == 1:
            self._open(step)
        self._journal.output(call)
        self._on_change()

    def result(self, result: ToolResult, *, served: bool = False) -> None:
        if result.id in self.running:
            if not served:
                self._on_output(result.content)
            self._answer(result)
            self._journal.progress.whole_turns += not self.running
            self._on_change()

    def interrupt(self, result: ToolResult) -> None:
        """The result of a call that was cut short, which finishes no turn."""
        if result.id in self.running:
            self._answer(result)

    def finish(self) -> str:
        """Keep the last words, which are the reply."""
        self.seal()
        self.close()
        said = AssistantMessage(tuple(self._said))
        if said.parts:
            self._journal.append(said)
            self._journal.progress.turns += 1
        self._on_change()
        return said.text

    def close(self) -> None:
        """The program is gone."""
        self.discard()
        for call_id in list(self.running):
            self._answer(ToolResult(call_id, INTERRUPTED, is_error=True))

    async def keep_pace(self) -> None:
        """Wait for the disk, if the program is far ahead of it."""
        if len(self._journal.stream.tail) > MAX_UNSTORED_EVENTS:
            await self._journal.commit()

    def _open(self, step: _Step) -> None:
        self._journal.append(AssistantMessage((*step.said, step.call)))
        # If the runtime dies now, the call's outcome is unknown.
        self._journal.progress.started, self._journal.progress.effects = 1, True

    def _answer(self, result: ToolResult) -> None:
        result = replace(result, content=clip(self._redact(result.content), MAX_RESULT_CHARS))
        self.running.pop(result.id).result = result
        self._journal.output(result)
        backlog = self._backlog
        while backlog and backlog[0].result is not None:
            self._journal.append(backlog[0].result)
            backlog.popleft()
            if backlog:
                self._open(backlog[0])
