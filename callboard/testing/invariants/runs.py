"""How runs end, and what follows them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Final

from callboard.domain.events import Debug, Done, Event
from callboard.testing import observations as seen
from callboard.testing.evidence import Evidence

# Longer than a restart's back-off, and than a busy machine's delays in real time.
LAG_S: Final = 10


def only_faults_crash_actors(evidence: Evidence) -> Iterator[str]:
    """Supervision would hide a bug that crashes an actor, so it is looked for here."""
    for crash in evidence.all(seen.Crashed):
        if not crash.expected:
            yield f"{crash.actor} crashed by itself:\n{crash.error}"


def only_faults_fail_calls(evidence: Evidence) -> Iterator[str]:
    """While nothing has crashed, a call fails only for a full queue or a close."""
    for life in evidence.lives:
        kinds = {type(each) for each in life}
        excused = ("Overloaded", "RuntimeClosed") if seen.Closing in kinds else ("Overloaded",)
        for each in () if seen.Crashed in kinds else life:
            if isinstance(each, seen.CallFailed) and each.error not in excused:
                yield f"Nothing had crashed, but a call raised {each.error}: {each.message}"


def a_close_costs_nothing(evidence: Evidence) -> Iterator[str]:
    """It cuts a tool short only after the grace time, loses no run, and uses up no attempt."""
    for run in evidence.runs.values():
        following = evidence.runs.get(run.log.successor_run_id or "")
        reason = run.log.stop_reason
        if reason == "shutdown" and following and following.log.attempt != run.log.attempt:
            yield f"The close cost run {run.log.id} an attempt."
        if reason == "crash" and evidence.lossless and not evidence.all(seen.Crashed):
            yield f"Run {run.log.id} was lost, although nothing crashed."
    ended = {each.call_id for each in evidence.all(seen.ToolEnded)}
    for life in evidence.lives:
        last = {type(each): each for each in life}
        closing, closed = last.get(seen.Closing), last.get(seen.Closed)
        if not (isinstance(closing, seen.Closing) and closed) or seen.Crashed in last:
            continue
        for start in life if closed.at - closing.at < closing.grace_s - 1e-3 else ():
            if isinstance(start, seen.ToolStarted) and start.effects and start.call_id not in ended:
                cut = evidence.runs.get(start.run_id)
                if cut and cut.log.stop_reason == "shutdown":
                    yield f"The close cut {start.tool} short before its grace time was over."


def a_close_is_prompt(evidence: Evidence) -> Iterator[str]:
    """It starts no turn, and waits only for tools, commits and actors that are restarting."""
    for life in evidence.lives:
        running: set[str] = set()
        closing_at, last_at, slow_disk = math.inf, 0.0, False
        for each in life:
            if isinstance(each, seen.ModelCalled) and each.at > closing_at + LAG_S:
                yield f"{each.agent} called its model while the runtime was closing."
            if each.at - max(last_at, closing_at) > LAG_S and not (running or slow_disk):
                yield f"The close waited {each.at - last_at:.0f} s with nothing to wait for."
            last_at = each.at
            if isinstance(each, seen.ToolStarted):
                running.add(each.call_id)
            elif isinstance(each, seen.ToolEnded):
                running.discard(each.call_id)
            elif isinstance(each, seen.FaultHit):
                slow_disk |= each.fault.startswith("SlowCommit")
            elif isinstance(each, seen.Closing):
                closing_at = each.at
            elif isinstance(each, seen.Closed | seen.Died):
                break


def waiting_for_a_person_is_not_silence(evidence: Evidence) -> Iterator[str]:
    for run_id, run in evidence.runs.items():
        if run.log.stop_reason == "watchdog":
            codes = [each.code for each in evidence.events[run_id] if isinstance(each, Debug)]
            if codes[-1:] in (["paused"], ["approval"]):
                yield f"The watchdog ended run {run_id} while it waited ({codes[-1]})."


def every_run_closes_with_one_done(evidence: Evidence) -> Iterator[str]:
    for run_id, run in evidence.runs.items():
        events = evidence.events[run_id]
        if not run.log.closed:
            yield f"Run {run_id} is still {run.log.status}."
        elif not _numbered_in_order(events):
            yield f"The events of run {run_id} are numbered {[event.seq for event in events]}."
        elif [event for event in events if isinstance(event, Done)] != (events[-1:] or None):
            yield f"The events of run {run_id} do not end in one `done`."


def acknowledged_logs_are_stored(evidence: Evidence) -> Iterator[str]:
    for waited in evidence.all(seen.Waited):
        if waited.conversation_id not in evidence.erased:
            told, run = waited.log, evidence.runs.get(waited.log.id)
            for field in ("status", "stop_reason", "summary", "turns", "ended_at"):
                if run is None or getattr(run.log, field) != getattr(told, field):
                    yield f"A caller was told of run {told.id} with another {field} than is stored."
                    break


def lost_runs_are_recovered(evidence: Evidence) -> Iterator[str]:
    """A chain has no fork and no gap, and is given up only after three runs."""
    lengths = Counter(run.chain_id for run in evidence.runs.values())
    for run_id, run in evidence.runs.items():
        log = run.log
        following = evidence.runs.get(log.successor_run_id or "")
        before = evidence.runs.get(log.parent_run_id or "")
        if log.successor_run_id and (not following or following.log.parent_run_id != run_id):
            yield f"Run {run_id} names a successor that does not follow it."
        if log.id != run.chain_id and (not before or before.log.successor_run_id != run_id):
            yield f"Run {run_id} recovers a run that does not name it."
        if following or run.stop_requested or log.spawned_by_run_id:
            continue
        lost = log.error_family in ("processLost", "transientUpstream")
        if log.stop_reason == "shutdown" or (lost and lengths[run.chain_id] < 3):
            yield f"Run {run_id} ended with {log.stop_reason}, and nothing recovered it."


def stopped_runs_stay_stopped(evidence: Evidence) -> Iterator[str]:
    """Once a stop is acknowledged, no recovery or subagent of the run starts a tool."""
    chain_of = {run_id: run.chain_id for run_id, run in evidence.runs.items()}
    root_of = {run_id: evidence.root(run).chain_id for run_id, run in evidence.runs.items()}
    known: dict[str, set[str | None]] = defaultdict(set)
    aimed_at: dict[str, set[str | None]] = {}
    stopped: set[str | None] = set()
    for each in evidence.observations:
        if isinstance(each, seen.Sent):
            known[each.conversation_id].add(chain_of.get(each.run_id))
        elif isinstance(each, seen.Stopping):
            chains = {chain_of.get(each.run_id)} if each.run_id else known[each.conversation_id]
            aimed_at[each.ticket] = chains - {None}
        elif isinstance(each, seen.Stopped):
            stopped |= aimed_at[each.ticket]
        elif isinstance(each, seen.ToolStarted) and root_of.get(each.run_id) in stopped:
            yield f"Run {each.run_id} called {each.tool} after it had been stopped."
    for run_id, run in evidence.runs.items():
        if run.log.stop_reason == "stopped" and run.log.successor_run_id:
            yield f"Run {run_id} was stopped, and then recovered."


def _numbered_in_order(events: list[Event]) -> bool:
    """Only a `discard` may skip numbers: those of the events that a crash took."""
    for last, event in zip([0, *(each.seq for each in events)], events, strict=False):
        discards = isinstance(event, Debug) and event.discard_from is not None
        if event.seq <= last or (event.seq > last + 1 and not discards):
            return False
    return True
