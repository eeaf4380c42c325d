"""What subscribers were told, against what is stored."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from callboard.testing import observations as seen
from callboard.testing.evidence import Evidence


def subscribers_see_what_is_stored(evidence: Evidence) -> Iterator[str]:
    """One that reads up to `done`, and drops what it is told to, holds the stored events."""
    reads: dict[tuple[str, str], list[seen.Saw]] = defaultdict(list)
    for each in evidence.all(seen.Saw):
        reads[each.subscriber, each.run_id].append(each)
    for (name, run_id), read in reads.items():
        dones = [each for each in read if each.type == "done"]
        if dones and dones != read[-1:]:
            yield f"{name} got events of run {run_id} after `done`."
        elif dones and run_id in evidence.events:
            after = read[0].joined_after
            stored = _kept((seen.saw(name, event) for event in evidence.events[run_id]), after)
            for got, due in zip_longest(_kept(read, after), stored):
                if got != due:
                    yield f"Of run {run_id}, {name} holds {got} where the store has {due}."
                    break


def resuming_moves_on(evidence: Evidence) -> Iterator[str]:
    """Each event has a higher `seq` than the last, or a reader that pages would never end."""
    newest: dict[tuple[str, str], int] = {}
    for each in evidence.all(seen.Saw):
        key = each.subscriber, each.run_id
        if each.seq <= newest.get(key, 0):
            yield f"{key[0]} read up to {newest[key]} of run {key[1]}, and then got {each.seq}."
        newest[key] = each.seq


def followers_miss_no_message(evidence: Evidence) -> Iterator[str]:
    texts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for message in evidence.all(seen.SawMessage):
        texts[message.subscriber, message.conversation_id].append(message.text)
    whole = [(each.subscriber, each.conversation_id) for each in evidence.all(seen.CaughtUp)]
    done = {(e.subscriber, e.run_id) for e in evidence.all(seen.Saw) if e.type == "done"}
    for key in dict.fromkeys([*texts, *whole]):
        if conversation := evidence.conversations.get(key[1]):
            due = [each.text for each in conversation.messages]
            if texts[key] != (due if key in whole else due[: len(texts[key])]):
                yield f"{key[0]} read {texts[key]} from {conversation}, which has {due}."
            for run in conversation.runs if key in whole else ():
                if (key[0], run.log.id) not in done:
                    yield f"{key[0]} follows {conversation}, and missed the end of {run.log.id}."

    stored = [(each.seq, type(each).__name__) for each in evidence.published]
    published: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for event in evidence.all(seen.SawPublished):
        published[event.subscriber].append((event.seq, event.type))
    for name, got in published.items():
        if got != stored[: len(got)]:
            yield f"{name} read the domain events {got}, but the outbox has {stored}."


def _kept(events: Iterable[seen.Saw], after: int) -> list[tuple[int, str, str]]:
    kept: list[tuple[int, str, str]] = []
    for event in events:
        if event.discard_from is not None:
            kept = [each for each in kept if each[0] < event.discard_from]
        elif event.seq > after or event.type == "done":
            kept.append((event.seq, event.type, event.text))
    return kept
