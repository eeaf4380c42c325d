"""The open runs of one conversation, from their stored record to their closed log."""

from collections.abc import Callable
from sys import intern
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from callboard.actors.desk import Desk
from callboard.actors.dispatch import BEHIND, Dispatch
from callboard.actors.harness_seat import HarnessSeat
from callboard.actors.ledger import PLAIN, Ledger
from callboard.actors.promises import all_of
from callboard.actors.requests import Delegate
from callboard.actors.run import Stop, WindDown
from callboard.actors.run_supervisor import RunSupervisor
from callboard.actors.seat import Place, RunSeat
from callboard.actors.stage import Stage
from callboard.actors.steering import Queued, SteeringQueue
from callboard.domain.agent import agent_id
from callboard.domain.conversation import Draft
from callboard.domain.dispatch import LOST, SET_ASIDE, SHUT_DOWN, STOPPED, Ending, RunRecord
from callboard.store import rows
from callboard.store.batch import Batch
from callboard.store.journal import Journal
from callboard.store.keys import digest
from callboard.store.shelf import Shelf
from callboard.supervision import Actor, Child, Promise, Ref

Choice = Callable[[RunRecord], bool]


class Stored(Struct, frozen=True):
    """The run's record is on disk as it is in memory."""

    dispatch: Dispatch


class Rested(Struct, frozen=True):
    """A recovery has waited long enough."""

    dispatch: Dispatch


class Steer(Struct, frozen=True):
    """A message to a live run is on disk."""

    agent: str
    seq: int


class Ended(Struct, frozen=True):
    dispatch: Dispatch


class Runs:
    """Part of the conversation actor. A thread has one `live` run, and maybe one behind it."""

    __slots__ = (
        "_actor",
        "_desk",
        "_ledger",
        "_on_closed",
        "_shelf",
        "_stage",
        "_unsubmitted",
        "live",
    )

    def __init__(
        self,
        actor: Actor[Any],
        stage: Stage,
        shelf: Shelf,
        ledger: Ledger,
        desk: Desk,
        on_closed: Callable[[Dispatch], None],
    ) -> None:
        self._actor = actor
        self._stage = stage
        self._shelf = shelf
        self._ledger = ledger
        self._desk = desk
        self._on_closed = on_closed
        self.live: dict[str, Dispatch] = {}
        self._unsubmitted: list[Dispatch | Steer] = []

    def recover(self, run_ids: list[str]) -> None:
        found = [self._ledger.load(run_id) for run_id in run_ids]
        for dispatch in sorted(found, key=lambda each: each.record.chain_id):
            if (ahead := self.live.get(dispatch.slot)) is not None:
                dispatch.behind = True
                ahead.unheard = [seq for seq in ahead.unheard if seq < dispatch.record.message_seq]
            self.live[dispatch.slot] = dispatch
        # The deepest first, so that no run closes while a dead one below it is still open.
        for dispatch in sorted(found, key=lambda each: -each.record.depth):
            if dispatch.record.log.status == "running":
                dispatch.journal = self._journal(dispatch, lost=True)
                self.close(dispatch, LOST)
            else:
                self.advance(dispatch)

    def of(self, agent: str) -> Dispatch | None:
        """The last of the agent's open runs."""
        if not self.live:
            return None
        thread_id = agent_id(self._ledger.info.workspace, agent).hex
        return self.live.get(thread_id + BEHIND) or self.live.get(thread_id)

    def is_live(self, dispatch: Dispatch) -> bool:
        """Mail about a run can outlast the run, and even the conversation's instance."""
        return self.live.get(dispatch.slot) is dispatch

    def queue(self, agent: str) -> Ref[Any]:
        name = f"steering:{agent}"
        return self._actor.child(name) or self._actor.spawn(
            Child(intern(name), SteeringQueue, args=(self._shelf, agent))
        )

    # Opening

    def address(self, batch: Batch, agent: str, seq: int, draft: Draft = PLAIN) -> Dispatch:
        """Steer the agent's run with this message, or open one. Then `submit` the batch."""
        if (dispatch := self.of(agent)) is None or dispatch.outside:
            return self.add(self._ledger.open_run(batch, agent, [seq], draft, dispatch is not None))
        dispatch.unheard.append(seq)
        self._unsubmitted.append(Steer(agent, seq))
        return dispatch

    def add(self, dispatch: Dispatch) -> Dispatch:
        self.live[dispatch.slot] = dispatch
        self._unsubmitted.append(dispatch)
        return dispatch

    def submit(self, batch: Batch, closing: Journal | None = None) -> Promise[None]:
        stored = self._ledger.submit(batch) if closing is None else closing.close(batch)
        self._ledger.written = stored
        for each in self._unsubmitted:
            if isinstance(each, Dispatch):
                each.stored = stored
            self._actor.upon(stored, Stored(each) if isinstance(each, Dispatch) else each)
        self._unsubmitted.clear()
        return stored

    def delegate(self, asked: Delegate) -> Promise[str]:
        thread_id = digest(asked.call_id).hex()
        if not self.is_live(asked.parent):
            return Promise()  # Its task is being cancelled.
        if (dispatch := self.live.get(thread_id)) is not None:
            dispatch.parent = asked.parent
            self.advance(dispatch)
            run_id = dispatch.record.log.id
        elif not (
            run_id := self._stage.store.get(self._shelf.keys.delegation(thread_id), rows.TEXT) or ""
        ):
            batch = self._shelf.batch()
            dispatch = self._ledger.open_subagent(batch, asked.parent, thread_id, asked.prompt)
            run_id = self.add(dispatch).record.log.id
            self.submit(batch)
        self._unwind()
        return self._ledger.written.giving(run_id)

    def advance(self, dispatch: Dispatch) -> None:
        """Take the next step with a run that has not been launched."""
        record = dispatch.record
        on_disk = dispatch.stored.settled and dispatch.stored.error is None
        if not on_disk or dispatch.launched or not self.is_live(dispatch):
            return
        if record.stop_requested:
            dispatch.journal = self._journal(dispatch)
            self.close(dispatch, STOPPED)
        elif record.log.status == "pending":
            if self._ledger.mark_running(dispatch):
                self.rewrite(dispatch)
            elif record.not_before and dispatch.alarm is None:
                dispatch.alarm = self._actor.after(self._ledger.delay_s(record), Rested(dispatch))
        elif self._ledger.may_launch(dispatch):
            self._launch(dispatch)
        else:
            self.rewrite(dispatch, log=replace(record.log, status="pending"))
            self._unwind()

    def _launch(self, dispatch: Dispatch) -> None:
        record, parent = dispatch.record, dispatch.parent
        queue = self.queue(record.log.agent)
        queue.tell(Queued(max(dispatch.unheard, default=0)))
        dispatch.journal = self._journal(dispatch)
        dispatch.gate = Promise() if self._ledger.held(dispatch) else None
        kind = HarnessSeat if record.log.adapter == "harness" else _outside_seat()
        seat = kind(Place(self._stage, self._ledger, dispatch, self._actor.ref, queue))
        child = Child(record.log.id, RunSupervisor, "temporary", args=(seat,))
        dispatch.launched = True
        if parent is None:
            self._actor.spawn(child)
        else:
            parent.tell(child)
        self._actor.upon(dispatch.ended, Ended(dispatch))

    # While they work

    def hold(self) -> Promise[None]:
        """Close the gate of each run that a person wants to wait. An outside run has to end."""
        ending = []
        for dispatch in self.live.values():
            if dispatch.gate is None and self._ledger.held(dispatch):
                dispatch.gate = Promise()
                if dispatch.outside:
                    dispatch.tell(Stop(SET_ASIDE))
                    ending.append(dispatch.closed)
        return all_of([self._ledger.written, *ending])

    def release(self) -> None:
        """Let every run go on, or start, that nothing holds back any longer."""
        for dispatch in list(self.live.values()):
            if dispatch.gate is not None and not self._ledger.held(dispatch):
                dispatch.gate.resolve(None)
                dispatch.gate = None
            self.advance(dispatch)

    def pause(self, chosen: Choice, paused: bool) -> Promise[None]:
        for dispatch in self._chosen(chosen):
            self.rewrite(dispatch, paused=paused)
        return self.hold()

    # Ending

    def stop(self, chosen: Choice) -> Promise[None]:
        stopping = self._chosen(chosen)
        for dispatch in stopping:
            if not dispatch.record.stop_requested:
                dispatch.leaving = True
                self.rewrite(dispatch, stop_requested=True)
                dispatch.tell(Stop(STOPPED))
        return all_of([self._ledger.written, *(each.closed for each in stopping)])

    def wind_down(self) -> Promise[None]:
        launched = [each for each in self.live.values() if each.launched]
        for dispatch in launched:
            dispatch.tell(WindDown())
        self._unwind()
        return all_of([self._ledger.written, *(each.closed for each in launched)])

    def close(self, dispatch: Dispatch, ending: Ending) -> None:
        behind = None if dispatch.behind else self.live.get(dispatch.slot + BEHIND)
        if dispatch.record.stop_requested and (ending.resumes or ending.reason == "crash"):
            ending = STOPPED
        elif ending is SET_ASIDE and behind is not None and self._ledger.info.takeover is not None:
            ending = STOPPED  # The run behind it hears the hand-back, and goes on with the work.
        if dispatch.alarm is not None:
            dispatch.alarm.cancel()
        for below in self._below(dispatch):
            if below.launched:  # Its parent's supervisor died before starting it.
                self.close(below, below.fate())
        batch = self._shelf.batch()
        reply, successor = self._ledger.close_run(batch, dispatch, ending)
        record, unheard = dispatch.record, dispatch.waiting()
        del self.live[dispatch.slot]
        if successor is not None:
            self.add(successor)
        else:
            self._desk.withdraw(batch, record.chain_id)
            if behind is not None:
                del self.live[behind.slot]
                behind.behind = False
                self.add(behind)
            elif unheard and unheard[-1] > record.message_seq and not record.stop_requested:
                # Those messages were sent to a capped run, so theirs is capped too.
                capped = Draft("", max_cost_cents=record.cap_cents)
                self.add(self._ledger.open_run(batch, record.log.agent, unheard, capped))
        if reply is not None:
            for agent in reply.to:
                share = Draft("", max_cost_cents=record.share_cents(len(reply.to)))
                self.address(batch, agent, reply.seq, share)
        self.submit(batch, dispatch.journal).on_settled(dispatch.closed.adopt)
        if self.live:
            for below in self._below(dispatch):
                below.parent = None
            if successor is None:
                self.stop(lambda each: each.parent_chain_id == record.chain_id)
            self._unwind()
        self._on_closed(dispatch)

    def _unwind(self) -> None:
        """At a shutdown, end each run that waits only for subagents which will not start."""
        if self._stage.closing:
            for dispatch in self.live.values():
                below = self._below(dispatch)
                waits = dispatch.working and not dispatch.journal.progress.effects
                if waits and below and all(not each.launched for each in below):
                    dispatch.tell(Stop(SHUT_DOWN))

    def _below(self, dispatch: Dispatch) -> list[Dispatch]:
        return [each for each in self.live.values() if each.parent is dispatch]

    def _chosen(self, chosen: Choice) -> list[Dispatch]:
        return [each for each in self.live.values() if chosen(each.record)]

    def rewrite(self, dispatch: Dispatch, **changes: Any) -> None:
        dispatch.record = replace(dispatch.record, **changes)
        self._shelf.put_run(batch := self._shelf.batch(), dispatch.record)
        self.add(dispatch)
        self.submit(batch)

    def _journal(self, dispatch: Dispatch, *, lost: bool = False) -> Journal:
        parent = dispatch.parent
        above = parent.journal if parent is not None and parent.launched else None
        return Journal(self._shelf, dispatch.record, self._stage.ticker, above, lost=lost)


def _outside_seat() -> type[RunSeat]:
    from callboard.actors.outside_seat import OutsideSeat

    return OutsideSeat
