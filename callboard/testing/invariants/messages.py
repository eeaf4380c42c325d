"""Messages: from the caller to the store, from there to the model, and back as a reply."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from callboard.domain.conversation import Message
from callboard.domain.history import AssistantMessage, UserMessage
from callboard.domain.text import scrub
from callboard.domain.thread import WITHHELD, heard
from callboard.testing import observations as seen
from callboard.testing.evidence import Evidence, StoredConversation


def acknowledged_messages_are_stored_once(evidence: Evidence) -> Iterator[str]:
    """None is lost, none is doubled, a refused one is absent, and their order is the callers'."""
    seqs: dict[tuple[str, str], list[int]] = defaultdict(list)
    for conversation_id, conversation in evidence.conversations.items():
        for message in conversation.messages:
            seqs[conversation_id, message.text] += [message.seq] if message.agent is None else []
    texts = {(e.conversation_id, e.ticket): scrub(e.text) for e in evidence.all(seen.Sending)}
    tries = Counter((e.conversation_id, e.ticket) for e in evidence.all(seen.Sending))
    tries.subtract((e.conversation_id, e.ticket) for e in evidence.all(seen.Refused))
    runs: dict[tuple[str, str], str] = {}
    for sent in evidence.all(seen.Sent):
        if runs.setdefault((sent.conversation_id, sent.ticket), sent.run_id) != sent.run_id:
            yield f"Two sends with the key of {sent.ticket} returned different runs."
        if sent.conversation_id not in evidence.erased and sent.run_id not in evidence.runs:
            yield f"{sent.ticket} was given the run {sent.run_id}, which is not stored."
    least = Counter((send[0], texts[send]) for send in runs)
    most = Counter((send[0], text) for send, text in texts.items() if tries[send])
    retries = Counter(each.conversation_id for each in evidence.all(seen.Retrying))
    for key in dict.fromkeys((send[0], text) for send, text in texts.items()):
        extra = max(len(seqs[key]) - most[key], 0)
        retries[key[0]] -= extra
        lost, doubled = len(seqs[key]) < least[key], extra and retries[key[0]] < 0
        if key[0] not in evidence.erased and (lost or doubled):
            yield f"{key[1]!r} was acknowledged {least[key]} times and is stored {len(seqs[key])}."

    newest: dict[str, int] = defaultdict(int)
    begun: set[tuple[str, str]] = set()
    for each in evidence.observations:
        if isinstance(each, seen.Sending | seen.Sent):
            where = each.conversation_id
            key = where, texts[where, each.ticket]
            if len(seqs[key]) != 1 or most[key] != 1:
                continue
            if isinstance(each, seen.Sent):
                newest[where] = max(newest[where], seqs[key][0])
            elif key not in begun and seqs[key][0] < newest[where]:
                yield f"{each.text!r} is stored before a message that was acknowledged earlier."
            begun.add(key)


def messages_reach_the_history_once_in_order(evidence: Evidence) -> Iterator[str]:
    for conversation in evidence.conversations.values():
        for agent, thread_id in _threads(conversation).items():
            due = _due(conversation, agent)
            got = _among(conversation, thread_id, due)
            if got != due[: len(got)]:
                yield f"In {conversation}, {agent} was sent {due}, but its history has {got}."


def models_hear_messages_once_in_order(evidence: Evidence) -> Iterator[str]:
    """A request may leave out the oldest messages, but none in the middle, and has no stranger."""
    homes: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for conversation in evidence.conversations.values():
        for message in conversation.messages:
            homes[heard(message).text].add(conversation.place)
    dues: dict[tuple[tuple[str, str], str], list[str]] = {}
    for call in evidence.all(seen.ModelCalled):
        place = call.workspace, call.conversation
        if place not in evidence.by_name or call.purpose != "turn":
            continue
        said = [item.text for item in call.history if item.role == "user"]
        if strangers := [text for text in said if text in homes and place not in homes[text]]:
            yield f"A request in {'/'.join(place)} had {strangers} from another conversation."
        if (place, call.agent) not in dues:
            dues[place, call.agent] = _due(evidence.by_name[place], call.agent)
        due = dues[place, call.agent]
        got = [text for text in said if text in due]
        starts = range(len(due) + 1)
        if WITHHELD not in said and not any(due[i : i + len(got)] == got for i in starts):
            yield f"{call.agent} was sent {due}, but its model was given {got}."


def every_message_is_answered(evidence: Evidence) -> Iterator[str]:
    """Unless its run was stopped or failed. A reply follows only what the model has been given."""
    given: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for call in evidence.all(seen.ModelCalled):
        given[call.workspace, call.conversation, call.agent].update(i.text for i in call.history)
    for conversation in evidence.conversations.values():
        for agent in _threads(conversation):
            asked = [each for each in conversation.messages if agent in each.to]
            replies = [each for each in conversation.messages if each.agent == agent]
            answered = replies[-1].seq if replies else 0
            texts = given[*conversation.place, agent]
            for message in asked:
                words = heard(message).text  # A request for a summary quotes it.
                if message.seq >= answered or any(words in t or t == WITHHELD for t in texts):
                    continue
                # When two replies cross, the mention falls to the next run, which may be stopped.
                if not (message.agent and _excused(conversation, agent, message)):
                    yield f"{agent} replied after {message.text!r} without having been given it."
            if asked and asked[-1].seq > answered and not _excused(conversation, agent, asked[-1]):
                yield f"In {conversation}, no run of {agent} took up {asked[-1].text!r}."
        reply_counts = Counter(each.run_id for each in conversation.messages if each.agent)
        for run in conversation.runs:
            log = run.log
            owed = log.stop_reason == "finished" and log.spawned_by_run_id is None
            if reply_counts[log.id] != owed and not (owed and run.compact and log.turns == 0):
                yield f"Run {log.id} ({log.stop_reason}) left {reply_counts[log.id]} replies."


def only_whole_replies_are_kept(evidence: Evidence) -> Iterator[str]:
    whole = Counter(
        (each.workspace, each.conversation, scrub(each.text), len(each.tools))
        for each in evidence.all(seen.ModelAnswered)
    )
    for conversation in evidence.conversations.values():
        for thread in conversation.threads.values():
            for entry in thread:
                if isinstance(entry, AssistantMessage):
                    whole[key := (*conversation.place, entry.text, len(entry.calls))] -= 1
                    if whole[key] < 0:
                        yield f"{entry.text!r} is kept more often than a model said all of it."


def deletion_leaves_nothing(evidence: Evidence) -> Iterator[str]:
    deleted = {each.conversation_id for each in evidence.all(seen.Deleted)} | evidence.erased
    if deleted:
        parts = {bytes.fromhex(each): each for each in sorted(deleted)}
        for key, _ in evidence.store.scan(b""):
            for part, conversation_id in parts.items():
                if part in key:
                    yield f"The deleted conversation {conversation_id} still has {key.hex()}."


def _threads(conversation: StoredConversation) -> dict[str, str]:
    return {r.log.agent: r.thread_id for r in conversation.runs if not r.log.spawned_by_run_id}


def _due(conversation: StoredConversation, agent: str) -> list[str]:
    """Words that were also said to others are left out: a history does not tell the two apart."""
    overheard = {heard(each).text for each in conversation.messages if agent not in each.to}
    texts = (heard(each).text for each in conversation.messages if agent in each.to)
    return [text for text in texts if text not in overheard]


def _among(conversation: StoredConversation, thread_id: str, due: list[str]) -> list[str]:
    thread, wanted = conversation.threads[thread_id], set(due)
    return [each.text for each in thread if isinstance(each, UserMessage) and each.text in wanted]


def _excused(conversation: StoredConversation, agent: str, message: Message) -> bool:
    """Whether the last run was stopped, or failed after it had taken up the message."""
    runs = [r for r in conversation.runs if r.log.agent == agent and not r.log.spawned_by_run_id]
    last = [r for r in runs if not (r.compact and r.message_seq >= message.seq)][-1]
    if last.stop_requested or last.log.stop_reason == "stopped":
        return True
    due = _due(conversation, agent)
    taken_up = last.message_seq >= message.seq or _among(conversation, last.thread_id, due) == due
    return taken_up and last.log.stop_reason != "finished"
