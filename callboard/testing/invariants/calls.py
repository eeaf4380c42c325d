"""Tool calls and their results."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from callboard.domain.dispatch import NOT_RUN
from callboard.domain.events import ToolResult
from callboard.domain.history import AssistantMessage, UserMessage
from callboard.domain.thread import Entry, Note
from callboard.testing import observations as seen
from callboard.testing.evidence import Evidence
from callboard.testing.witness import item_of


def effects_start_at_most_once(evidence: Evidence) -> Iterator[str]:
    starts = Counter((e.tool, e.call_id) for e in evidence.all(seen.ToolStarted) if e.effects)
    for (tool, call_id), count in starts.items():
        if count > 1:
            yield f"The call {call_id} to {tool} started {count} times."


def calls_and_results_pair(evidence: Evidence) -> Iterator[str]:
    """In every request, and in every stored history once its runs have closed."""
    for call in evidence.all(seen.ModelCalled):
        if flaw := _unpaired(call.history):
            yield f"In a request of {call.agent}, {flaw}."
    for conversation in evidence.conversations.values():
        for thread in conversation.threads.values():
            spoken = (
                e for e in thread if isinstance(e, UserMessage | AssistantMessage | ToolResult)
            )
            if flaw := _unpaired(map(item_of, spoken)):
                yield f"In the stored history of {conversation}, {flaw}."


def results_tell_the_truth(evidence: Evidence, *, rewritten: bool = False) -> Iterator[str]:
    """A call that started is stored, and is never falsely said to have succeeded or not run."""
    returned: dict[str, set[str]] = defaultdict(set)
    for end in evidence.all(seen.ToolEnded):
        returned[end.call_id].add(end.content)
    results: dict[tuple[str, str, str], list[ToolResult]] = defaultdict(list)
    for conversation_id, conversation in evidence.conversations.items():
        for thread_id, thread in conversation.threads.items():
            for entry in thread:
                if isinstance(entry, ToolResult):
                    results[conversation_id, thread_id, entry.id].append(entry)
    for start in evidence.all(seen.ToolStarted):
        if (run := evidence.runs.get(start.run_id)) is None:
            if not evidence.erased:
                yield f"{start.tool} was called by the run {start.run_id}, which is not stored."
            continue
        stored = results[run.conversation_id, run.thread_id, start.id]
        if not stored:
            yield f"The call {start.id} to {start.tool} started, and has no stored result."
        elif len(stored) > 1:
            continue  # The model uses one id for several calls.
        elif start.effects and stored[0].content == NOT_RUN:
            yield f"The call {start.id} to {start.tool} started, but is said not to have run."
        elif not (rewritten or stored[0].is_error or stored[0].content in returned[start.call_id]):
            yield f"The call {start.id} has the result {stored[0].content!r}, which it never gave."


def loops_are_nudged_once(evidence: Evidence) -> Iterator[str]:
    for conversation in evidence.conversations.values():
        for thread in conversation.threads.values():
            if flaw := _badly_nudged(thread):
                yield f"In {conversation}, {flaw}."


def _unpaired(items: Iterable[seen.Item]) -> str | None:
    owed: list[str] = []
    for item in items:
        if item.role == "tool":
            if owed[:1] != item.ids:
                return f"the result of {item.ids[0]} is out of place"
            del owed[0]
        elif owed:
            break
        else:
            owed = list(item.ids)
    return f"the call {owed[0]} has no result" if owed else None


def _badly_nudged(thread: list[Entry]) -> str | None:
    calls_since_nudge = 0
    streak: list[object] = []
    for entry in thread:
        if isinstance(entry, Note) and entry.code == "doomLoop":
            if calls_since_nudge < 3:
                return f"a nudge came after only {calls_since_nudge} calls"
            calls_since_nudge, streak = 0, []
        elif isinstance(entry, UserMessage):
            streak = []  # It may have begun a new run, which owes nothing to the last one's loop.
        elif isinstance(entry, AssistantMessage):
            if len(streak) >= 3:
                return f"the model was not nudged after three calls of {streak[0]}"
            calls_since_nudge += len(entry.calls)
            for call in entry.calls:
                move = call.name, call.arguments
                streak = [*streak, move] if move in streak else [move]
    return None
