"""What must hold whatever went wrong. None of this code runs inside the runtime.

An invariant is a function of the `Evidence` that yields one sentence for each breach, or that
asserts. To add one to Callboard's own, list it in `ALL`.
"""

import os
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Final

from msgspec import Struct

from callboard.store.directory import read_only
from callboard.testing.evidence import Evidence
from callboard.testing.invariants import calls, costs, messages, oversight, runs, subscribers
from callboard.testing.observations import Observation, Problem

Invariant = Callable[[Evidence], Iterable[str] | None]

ALL: Final[tuple[Invariant, ...]] = (
    runs.only_faults_crash_actors,
    runs.only_faults_fail_calls,
    messages.acknowledged_messages_are_stored_once,
    messages.messages_reach_the_history_once_in_order,
    messages.models_hear_messages_once_in_order,
    messages.every_message_is_answered,
    messages.only_whole_replies_are_kept,
    messages.deletion_leaves_nothing,
    calls.effects_start_at_most_once,
    calls.calls_and_results_pair,
    calls.results_tell_the_truth,
    calls.loops_are_nudged_once,
    runs.every_run_closes_with_one_done,
    runs.acknowledged_logs_are_stored,
    runs.lost_runs_are_recovered,
    runs.stopped_runs_stay_stopped,
    runs.a_close_costs_nothing,
    runs.a_close_is_prompt,
    runs.waiting_for_a_person_is_not_silence,
    oversight.no_turn_starts_under_a_takeover,
    oversight.a_paused_run_ends_its_turn_and_waits,
    oversight.an_answered_question_is_not_asked_again,
    oversight.subagents_do_their_task_once,
    oversight.goals_count_each_segment_once,
    oversight.a_halted_goal_does_no_work,
    costs.costs_add_up,
    costs.caps_hold,
    costs.reactions_take_effect_once,
    subscribers.subscribers_see_what_is_stored,
    subscribers.followers_miss_no_message,
    subscribers.resuming_moves_on,
)


class Violation(Struct, frozen=True):
    invariant: str
    message: str

    def __str__(self) -> str:
        return f"{self.invariant}: {self.message}"


def judge(evidence: Evidence, invariants: Iterable[Invariant] = ALL) -> list[Violation]:
    found = [Violation(each.invariant, each.message) for each in evidence.all(Problem)]
    if found:
        return found  # The run was cut short, so the rest would only report what follows from it.
    for invariant in invariants:
        name = getattr(invariant, "__name__", repr(invariant))
        try:
            breaches = invariant(evidence)
            if isinstance(breaches, bool):
                breaches = () if breaches else ["It returned False."]
            elif isinstance(breaches, str):
                breaches = [breaches]
            found.extend(Violation(name, message) for message in breaches or ())
        except Exception:  # noqa: BLE001 - an assertion, or a store too broken to read
            found.append(Violation(name, traceback.format_exc(limit=-2)))
    return found


def judge_directory(
    data: str | os.PathLike[str],
    observations: Sequence[Observation],
    invariants: Iterable[Invariant] = ALL,
) -> list[Violation]:
    """Judge a real store, once a runtime has finished all its runs and has closed."""
    with read_only(Path(data)) as store:
        return judge(Evidence(observations, store), invariants)
