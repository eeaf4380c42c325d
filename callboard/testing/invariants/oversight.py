"""What people may rely on when they hold a run, answer its question or give it a goal."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from callboard.domain.cost import to_cents
from callboard.domain.history import UserMessage
from callboard.store.catalog import Catalog
from callboard.testing import observations as seen
from callboard.testing.evidence import Evidence
from callboard.testing.invariants.costs import charges


def no_turn_starts_under_a_takeover(evidence: Evidence) -> Iterator[str]:
    """The turn that is under way may be tried again, but not by a later process."""
    held: set[tuple[str, str]] = set()
    begun: list[seen.ModelCalled] = []
    for each in evidence.observations:
        if isinstance(each, seen.Held | seen.Releasing) and each.run_id is None:
            conversation = evidence.conversations.get(each.conversation_id)
            if conversation is not None and conversation.place in evidence.by_name:
                (held.add if isinstance(each, seen.Held) else held.discard)(conversation.place)
        elif isinstance(each, seen.Opened):
            begun = []
        elif isinstance(each, seen.ModelCalled) and each.purpose == "turn":
            if (each.workspace, each.conversation) not in held:
                begun.append(each)
            elif not any(each.history == earlier.history for earlier in begun):
                yield f"{each.agent} began a turn in {each.conversation}, which was taken over."


def a_paused_run_ends_its_turn_and_waits(evidence: Evidence) -> Iterator[str]:
    turns: dict[str, dict[str, set[str]]] = {}
    for each in evidence.observations:
        if not isinstance(each, seen.Held | seen.Releasing | seen.ToolStarted):
            continue
        if (run := evidence.runs.get(each.run_id or "")) is None:
            continue
        if isinstance(each, seen.Held):
            turns[run.chain_id] = defaultdict(set)
        elif isinstance(each, seen.Releasing):
            turns.pop(run.chain_id, None)
        elif (paused := turns.get(evidence.root(run).chain_id)) is not None:
            paused[run.chain_id].add(each.call_id.rpartition("-")[0])
            if len(paused[run.chain_id]) > 1:
                yield f"Run {each.run_id} went on to another turn while it was paused."


def an_answered_question_is_not_asked_again(evidence: Evidence) -> Iterator[str]:
    answered: set[str] = set()
    for life in evidence.lives:
        for each in life:
            if isinstance(each, seen.Asked) and each.approval_id in answered:
                yield f"The approval {each.approval_id} was answered, and asked for again."
        answered |= {each.approval_id for each in life if isinstance(each, seen.Answered)}
    for workspace in {each.info.workspace: None for each in evidence.conversations.values()}:
        for approval in Catalog(evidence.store, workspace).approvals():
            yield f"The approval {approval.id} is pending, although its run has closed."


def subagents_do_their_task_once(evidence: Evidence) -> Iterator[str]:
    for conversation in evidence.conversations.values():
        delegated = {run.chain_id: run for run in conversation.runs if run.delegation is not None}
        for thread_id, count in Counter(run.thread_id for run in delegated.values()).items():
            told = sum(isinstance(each, UserMessage) for each in conversation.threads[thread_id])
            if count > 1 or told > 1:
                yield f"One task in {conversation} went to {count} subagents, told {told} times."


def goals_count_each_segment_once(evidence: Evidence) -> Iterator[str]:
    for conversation in evidence.conversations.values():
        for goal_id, goal in conversation.goals.items():
            runs = [run for run in conversation.runs if run.log.goal_id == goal_id]
            segments = len({run.chain_id for run in runs if run.delegation is None})
            spent = sum(sum(charges(evidence, run.log.id)) for run in runs)
            if goal is None or goal.status == "active":
                yield f"A goal in {conversation} is {'active, but idle' if goal else 'not stored'}."
            elif (goal.segments, goal.spent_nanocents) != (segments, spent):
                yield (
                    f"A goal counts {goal.segments} segments and {goal.spent_cents} cents; "
                    f"its runs are {segments} and cost {to_cents(spent)}."
                )
            elif segments > (goal.terms.max_segments or segments):
                yield f"A goal ran {segments} segments, with --max {goal.terms.max_segments}."


def a_halted_goal_does_no_work(evidence: Evidence) -> Iterator[str]:
    """Once a pause or a cancellation is acknowledged, and until somebody asks to resume."""
    resumed = {each.conversation_id for each in evidence.all(seen.Resuming)}
    halted: set[str | None] = set()
    for each in evidence.observations:
        if isinstance(each, seen.GoalControlled):
            stays_paused = each.status == "paused" and each.conversation_id not in resumed
            if each.status == "cancelled" or stays_paused:
                halted.add(each.goal_id)
        elif isinstance(each, seen.ToolStarted):
            run = evidence.runs.get(each.run_id)
            if run is not None and run.log.goal_id in halted:
                yield f"Run {each.run_id} called {each.tool} after its goal had been halted."
