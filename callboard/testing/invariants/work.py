"""Tickets, pipelines, follow-ups, checks and subscribers: each effect once, and nothing owed."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Final

from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.cost import to_cents
from callboard.domain.dispatch import RunRecord
from callboard.domain.published import (
    AgentRunCompleted,
    CheckCompleted,
    OrchestrationFinished,
    PipelineFinished,
    TicketFinished,
)
from callboard.store import board as tables
from callboard.store.board import OWED, STEPS_DUE, Board
from callboard.store.catalog import Catalog
from callboard.testing.evidence import Evidence
from callboard.testing.workloads.work import AGENTS, PIPELINES


def every_wake_starts_one_run(evidence: Evidence) -> Iterator[str]:
    for errand_id, count in Counter(
        run.errand.id for run in _woken(evidence) if run.errand
    ).items():
        if count > 1:
            yield f"The errand {errand_id} started {count} chains of runs."
    if evidence.store.first(OWED) or evidence.store.first(STEPS_DUE):
        yield "The runtime was idle while a wake or a step was still owed."


def what_was_made_is_there_once(evidence: Evidence) -> Iterator[str]:
    board = _board(evidence)
    found = [(each.ticket.title, each.ticket.id) for each in board.rows(tables.TICKETS)]
    found += [(each.follow_up.text, each.follow_up.id) for each in board.rows(tables.FOLLOW_UPS)]
    found += [(board.pipeline_run(r).input, r.run.id) for r in board.rows(tables.PIPELINE_RUNS)]
    for key, made_id in evidence.deps.made:
        if (ids := [found_id for name, found_id in found if name == key]) != [made_id]:
            yield f"{key} was acknowledged as {made_id}, and is stored as {ids}."
    for conversation in evidence.conversations.values():
        entries = [entry for thread in conversation.threads.values() for entry in thread]
        calls = [call for entry in entries for call in getattr(entry, "calls", ())]
        results = [getattr(entry, "content", "") for entry in entries]
        least = sum("): Part for" in each for each in results)
        most = sum(call.name == "create_ticket" for call in calls)
        most -= sum("would make a cycle" in each for each in results)
        made = evidence.store.scan(board.catalog.shelf(conversation.info.id).keys.prefix + b"Wm")
        if not least <= (count := len(list(made))) <= most:
            yield f"In {conversation}, {least} to {most} calls made a ticket; {count} are stored."


def tickets_follow_their_runs(evidence: Evidence) -> Iterator[str]:
    tickets = {each.ticket.id: each.ticket for each in _board(evidence).rows(tables.TICKETS)}
    endings = _events(evidence, TicketFinished)
    for ticket in tickets.values():
        runs = [run.log for run in _woken(evidence) if run.log.ticket_id == ticket.id]
        unfinished = any(not tickets[child].finished for child in ticket.children)
        if ticket.status == "inProgress" or (ticket.status == "waiting" and not unfinished):
            yield f"Ticket {ticket.id} was left {ticket.status}."
        if ticket.status in ("completed", "failed"):
            log = evidence.runs[ticket.run_id or ""].log
            if (log.status == "error") != (ticket.status == "failed") or log.successor_run_id:
                yield f"Ticket {ticket.id} is {ticket.status} after a run that is {log.status}."
        ended = [each for each in endings if each.ticket_id == ticket.id]
        assigned = sum(log.wake_reason == "assignment" for log in runs)
        if not ticket.finished <= len(ended) <= max(assigned, 1) + (ticket.status == "cancelled"):
            yield f"Ticket {ticket.id} was assigned {assigned} times and ended {len(ended)} times."
        woken = sum(log.wake_reason == "childCompleted" for log in runs)
        children_ended = sum(each.parent_id == ticket.id for each in endings)
        undisturbed = [each.status for each in ended] == ["completed"] and assigned <= 1
        undisturbed &= all(log.agent == ticket.assignee for log in runs)
        if woken > children_ended or (undisturbed and woken != children_ended):
            yield f"{children_ended} children of {ticket.id} ended, and it was woken {woken} times."


def pipelines_end_once_and_add_up(evidence: Evidence) -> Iterator[str]:
    board = _board(evidence)
    endings = Counter(each.pipeline_run_id for each in _events(evidence, PipelineFinished))
    for record in board.rows(tables.PIPELINE_RUNS):
        run = board.pipeline_run(record)
        if run.status == "running" or endings[run.id] != 1:
            yield f"The run {run.id} is {run.status}, and ended {endings[run.id]} times."
        closed = [e for e in _events(evidence, AgentRunCompleted) if e.pipeline_run_id == run.id]
        if run.cost_cents != (spent := to_cents(sum(each.own_nanocents for each in closed))):
            yield f"The runs of {run.id} cost {spent} cents, and it counts {run.cost_cents}."
        plan = board.read(board.plan_key(run.id), tables.PLAN)
        for step in plan.pipeline.steps if plan else ():
            state, key = run.steps[step.id], f"{run.id}:{step.id}"
            own = [e for e in closed if not e.errand.checks and not e.ticket_id]
            tries = sum(e.concludes and e.errand.step == step.id for e in own)
            if state.attempts and any(run.steps[each].status != "completed" for each in step.needs):
                yield f"The step {key} started before all that it needs had completed."
            withdrawn = record.called_off and state.status == "cancelled"
            if step.agent and not 0 <= state.attempts - tries <= withdrawn:
                yield f"The step {key} counts {state.attempts} attempts, and had {tries}."
            computed = state.status == "completed" and not (step.agent or step.ticket_id)
            if computed and (state.output != key or key not in evidence.deps.steps_called):
                yield f"The step {key} has the output {state.output!r}, which it did not return."
    ended = Counter(each.orchestration_id for each in _events(evidence, OrchestrationFinished))
    for each in board.rows(tables.ORCHESTRATIONS):
        if each.status == "running" or ended[each.id] != (each.status != "proposed"):
            yield f"The orchestration {each.id} is {each.status}, and ended {ended[each.id]} times."


def triggers_fire_once(evidence: Evidence) -> Iterator[str]:
    runs = [each.run for each in _board(evidence).rows(tables.PIPELINE_RUNS)]
    started = Counter((run.pipeline, run.event_seq) for run in runs)
    for event in evidence.published:
        for pipeline in PIPELINES:
            caused = event.cause is not None and pipeline.name in event.cause.pipelines
            due = not caused and any(trigger.matches(event) for trigger in pipeline.triggers)
            if (count := started[pipeline.name, event.seq]) != due:
                yield f"Event {event.seq} started {pipeline.name} {count} times."


def follow_ups_wake_once_for_each_firing(evidence: Evidence) -> Iterator[str]:
    """A message is known by its text, which several may share. A cancel may withdraw a firing."""
    texts = Counter(m.text for each in evidence.conversations.values() for m in each.messages)
    follow_ups = [record.follow_up for record in _board(evidence).rows(tables.FOLLOW_UPS)]
    for text in dict.fromkeys(each.text for each in follow_ups):
        alike = [each for each in follow_ups if each.text == text]
        fired = sum(each.fired for each in alike)
        if not 0 <= fired - texts[text] <= sum(each.status == "cancelled" for each in alike):
            yield f"{text!r} fired {fired} times, and woke its agent {texts[text]}."
    for each in follow_ups:
        if each.fired > 1 and not (each.every_s or each.cron):
            yield f"{each.text!r} was to fire once, and fired {each.fired} times."


def each_finished_run_is_checked_once(evidence: Evidence) -> Iterator[str]:
    checked = {agent.name for agent in AGENTS if agent.checker}
    reviews = Counter(run.errand.checks for run in _woken(evidence) if run.errand)
    verdicts = Counter(each.run_id for each in _events(evidence, CheckCompleted))
    for log in (run.log for run in evidence.runs.values()):
        due = log.agent in checked and log.stop_reason == "finished" and log.mode != "review"
        check = _board(evidence).get(tables.CHECKS, log.id)
        unreviewed = check is not None and check.status == "failed" and check.run_id is None
        if unreviewed and due and not reviews[log.id] and verdicts[log.id] <= 1:
            continue  # Its work was cancelled, or its money was spent.
        if not reviews[log.id] == verdicts[log.id] == due:
            yield f"Run {log.id} had {reviews[log.id]} reviews and {verdicts[log.id]} verdicts."


def subscribers_miss_no_event(evidence: Evidence) -> Iterator[str]:
    for name, through in evidence.deps.heard_through.items():
        parked = [d.event.seq for d in _board(evidence).rows(tables.DEAD_LETTERS, subscriber=name)]
        if missed := set(range(1, through + 1)).difference(evidence.deps.heard[name], parked):
            yield f"{name} neither handled nor parked the events {sorted(missed)}."
        if len(set(parked)) < len(parked):
            yield f"{name} parked an event twice: {parked}."


def _board(evidence: Evidence) -> Board:
    return Board(Catalog(evidence.store, DEFAULT_WORKSPACE))


def _events(evidence: Evidence, kind: type) -> list[Any]:
    return [event for event in evidence.published if type(event) is kind]


def _woken(evidence: Evidence) -> list[RunRecord]:
    """The first run of each chain."""
    return [run for run in evidence.runs.values() if run.log.id == run.chain_id and not run.depth]


ALL: Final = (
    every_wake_starts_one_run,
    what_was_made_is_there_once,
    tickets_follow_their_runs,
    pipelines_end_once_and_add_up,
    triggers_fire_once,
    follow_ups_wake_once_for_each_firing,
    each_finished_run_is_checked_once,
    subscribers_miss_no_event,
)
