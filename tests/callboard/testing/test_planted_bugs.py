"""The invariants can fail: each bug here is planted in the runtime, and must be caught."""

import pytest
from msgspec.structs import replace

from callboard import goals as goal_control
from callboard.actors import budget, conversation, desk, detector, goals, requests, steering
from callboard.actors.ledger import Ledger
from callboard.domain import dispatch
from callboard.domain.events import Debug, ToolResult
from callboard.domain.published import AgentRunCompleted
from callboard.store.batch import Batch
from callboard.store.journal import Journal
from callboard.store.shelf import Shelf
from callboard.store.store import Store
from callboard.store.stream import Stream
from callboard.supervision import Promise
from callboard.testing import Simulation

BUGS = []


def caught_by(invariant):
    def add(plant):
        BUGS.append(pytest.param(plant, invariant, id=plant.__name__))
        return plant

    return add


@pytest.fixture
def wrap(monkeypatch):
    """Replace `owner.name` with a function that gets the real one as its first argument."""

    def wrap(owner, name, wrapper):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **more: wrapper(real, *args, **more))

    return wrap


@caught_by("acknowledged_messages_are_stored_once")
def acknowledge_before_the_commit(wrap):
    def receive(real, self, message):
        if not isinstance(message, conversation.Send):
            return real(self, message)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Promise, "giving", lambda _, value: Promise.resolved(value))
            return real(self, message)

    wrap(conversation.Conversation, "receive", receive)


@caught_by("acknowledged_messages_are_stored_once")
def ignore_the_idempotency_key(wrap):
    def receive(real, self, message):
        if isinstance(message, conversation.Send):
            message = replace(message, draft=replace(message.draft, key=None))
        return real(self, message)

    wrap(conversation.Conversation, "receive", receive)


@caught_by("effects_start_at_most_once")
def rerun_a_tool_with_effects(wrap):
    wrap(Shelf, "progress", lambda real, *args: replace(real(*args), effects=False))


@caught_by("effects_start_at_most_once")
def start_a_tool_before_it_is_stored(wrap):
    def commit(real, self):
        stored = real(self)
        return Promise.resolved(None) if self.open else stored

    wrap(Journal, "commit", commit)


@caught_by("messages_reach_the_history_once_in_order")
def drop_a_steer(wrap):
    wrap(Journal, "hear", lambda real, self, messages, *more: real(self, messages[-1:], *more))


@caught_by("messages_reach_the_history_once_in_order")
def hear_steers_out_of_order(wrap):
    wrap(Journal, "hear", lambda real, self, messages, *more: real(self, messages[::-1], *more))


@caught_by("every_message_is_answered")
def forget_a_message_that_came_as_the_run_failed(wrap):
    def close_run(real, self, batch, run, ending, *args, **more):
        if ending.failed:
            run.unheard = []
        return real(self, batch, run, ending, *args, **more)

    wrap(Ledger, "close_run", close_run)


@caught_by("calls_and_results_pair")
def leave_an_interrupted_call_without_a_result(wrap):
    def answer(real, self, result):
        if result.content != dispatch.INTERRUPTED:
            real(self, result)

    wrap(Journal, "answer", answer)


@caught_by("results_tell_the_truth")
def say_that_a_call_with_an_unknown_outcome_did_not_run(wrap):
    def answer(real, self, result):
        if result.content == dispatch.UNKNOWN_OUTCOME:
            result = ToolResult(result.id, dispatch.NOT_RUN, is_error=True)
        real(self, result)

    wrap(Journal, "answer", answer)


@caught_by("costs_add_up")
def count_a_lost_runs_cost_twice(wrap):
    def progress(real, *args):
        stored = real(*args)
        return replace(stored, nanocents=stored.nanocents * 2)

    wrap(Shelf, "progress", progress)


@caught_by("reactions_take_effect_once")
def commit_a_reactions_effect_apart_from_its_cursor(wrap):
    def react(real, self, events, batch):
        real(self, events, batch)
        effect = Batch()
        effect.changes, batch.changes = batch.changes, {}
        self.stage.store.submit(effect)
        self.stage.store.disk.commit(effect.changes, ())

    wrap(budget.BudgetKeeper, "react", react)


@caught_by("reactions_take_effect_once")
def publish_no_completion_for_a_run_that_is_recovered(wrap):
    def publish(real, self, event):
        if not isinstance(event, AgentRunCompleted) or event.final:
            real(self, event)

    wrap(Batch, "publish", publish)


@caught_by("subscribers_see_what_is_stored")
def never_tell_subscribers_what_a_crash_took(wrap):
    def add(real, self, event):
        if isinstance(event, Debug) and event.discard_from and "died" in event.message:
            event = replace(event, discard_from=None)
        real(self, event)

    wrap(Stream, "add", add)


@caught_by("lost_runs_are_recovered")
def give_up_after_one_crash(wrap):
    wrap(dispatch, "barren_after", lambda real, *args: real(*args) * 3)


@caught_by("loops_are_nudged_once")
def never_nudge(wrap):
    wrap(detector, "cycle_at_end", lambda real, moves: [])


@caught_by("deletion_leaves_nothing")
def delete_only_the_index(wrap):
    wrap(Batch, "drop", lambda real, self, prefix: None)


@caught_by("nothing_is_left")
def never_put_a_conversation_away(wrap):
    wrap(conversation.Conversation, "stop", lambda real, self: None)


@caught_by("everything_ends")
def wake_nobody_after_a_commit(wrap):
    def committed(real, self, group):
        group.bells.clear()
        real(self, group)

    wrap(Store, "committed", committed)


@caught_by("only_faults_crash_actors")
def crash_on_a_nudge_and_hide_behind_supervision(wrap):
    def receive(real, self, message):
        if isinstance(message, steering.Nudge) and not self.restarts:
            raise KeyError(message.run_id)
        return real(self, message)

    wrap(steering.SteeringQueue, "receive", receive)


@caught_by("costs_add_up")
def publish_a_subagents_spend_twice(wrap):
    def publish(real, self, event):
        if isinstance(event, AgentRunCompleted) and not event.top_level:
            event = replace(event, own_nanocents=event.own_nanocents * 2)
        real(self, event)

    wrap(Batch, "publish", publish)


@caught_by("wiping_needs_approval")
def take_an_expired_question_for_a_yes(wrap):
    def receive(real, self, message):
        if isinstance(message, desk.Expire):
            message = requests.Decide(message.approval_id, "once")
        return real(self, message)

    wrap(conversation.Conversation, "receive", receive)


@caught_by("no_turn_starts_under_a_takeover")
def ignore_a_takeover(wrap):
    wrap(Ledger, "held", lambda real, self, run: run.record.paused)


@caught_by("a_paused_run_ends_its_turn_and_waits")
def ignore_a_pause(wrap):
    wrap(Ledger, "held", lambda real, self, run: self.info.takeover is not None)


@caught_by("goals_count_each_segment_once")
def forget_what_a_segments_lost_runs_spent(wrap):
    def after_segment(real, goal, last, now):
        own = round((last.log.cost_cents or 0) * 10**9)
        return real(goal, replace(last, spent_nanocents=own), now)

    wrap(goals, "after_segment", after_segment)


@caught_by("a_halted_goal_does_no_work")
def let_a_cancelled_goals_segment_go_on(wrap):
    wrap(goal_control, "StopRuns", lambda real, *_: real(lambda run: False))


@pytest.mark.parametrize(("plant", "invariant"), BUGS)
def test_a_planted_bug_is_caught_within_a_thousand_seeds(plant, invariant, wrap, monkeypatch):
    simulation = Simulation()

    def breaks(seed):
        return any(each.invariant == invariant for each in simulation.run(seed).violations)

    plant(wrap)
    seed = next(filter(breaks, range(1000)), None)
    assert seed is not None
    monkeypatch.undo()
    assert not breaks(seed)


def test_a_failure_shrinks_to_the_fault_that_matters(wrap):
    rerun_a_tool_with_effects(wrap)
    simulation = Simulation()
    failures = (
        outcome
        for outcome in map(simulation.run, range(1000))
        if len(outcome.faults) > 4
        and [each.invariant for each in outcome.violations[:1]] == ["effects_start_at_most_once"]
    )
    failure = next(failures)
    shrunk = simulation.shrink(failure)
    assert 1 <= len(shrunk.faults) < len(failure.faults)
    assert not simulation.run(shrunk.seed, shrunk.faults).ok
    report = shrunk.report()
    assert f"Seed {failure.seed}:" in report
    assert f"! {shrunk.faults[0]!r}" in report
    assert "started 2 times" in report
