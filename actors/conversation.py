"""The conversation: it stores each message, and decides between steering and a new run."""

from collections.abc import Awaitable
from functools import partial
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from callboard.actors.dispatch import Dispatch
from callboard.actors.ledger import Ledger
from callboard.actors.promises import all_of
from callboard.actors.run import Stop, WindDown
from callboard.actors.run_supervisor import RunSupervisor
from callboard.actors.seat import Finish, RunSeat
from callboard.actors.stage import Stage
from callboard.actors.steering import Queued, SteeringQueue
from callboard.domain.conversation import Draft
from callboard.domain.dispatch import LOST, STOPPED, Ending
from callboard.domain.errors import InvalidInput, NotFound, Overloaded, RuntimeClosed
from callboard.store import rows
from callboard.store.batch import Batch
from callboard.store.journal import Journal
from callboard.store.keys import digest
from callboard.store.shelf import Shelf
from callboard.supervision import Actor, Ask, Backoff, Child, Promise, Ref, Supervision

# For children that must outlive any number of crashes, and never take their parent down.
TIRELESS: Final = Supervision("dynamic", 2**31, within_s=10, backoff=Backoff(0.01, 5))


class Send(Ask[str], frozen=True):
    """The answer is the id of the run that will hear the message."""

    agent: str
    draft: Draft


class StopRuns(Ask[None], frozen=True):
    """Stop this chain of runs, or every run. Answered once they are closed."""

    chain_id: str | None = None


class Recover(Ask[None], frozen=True):
    """Start whatever is pending and can start."""


class Erase(Ask[bool], frozen=True):
    """Delete everything stored. The answer is False, and nothing is deleted, if a run is open."""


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


class Idle(Struct, frozen=True):
    """It may be time to put the conversation away."""


class Conversation(Actor[Any]):
    """Owns the messages and the run records.

    Its state runs ahead of the disk, and it answers only once the disk has caught up. A restart
    ends its runs, rebuilds from the store, and recovers them as it would after `kill -9`.
    """

    supervision = TIRELESS

    def __init__(self, stage: Stage, shelf: Shelf) -> None:
        self._stage = stage
        self._shelf = shelf
        self._ledger: Ledger
        self._erased = False
        self._live: dict[str, Dispatch] = {}
        self._receipts: dict[str, rows.Receipt] = {}
        self._written: Promise[None] = Promise.resolved(None)
        self._idle_armed = False

    def started(self) -> Awaitable[None] | None:
        if self.restarts:
            return self._reload()
        self._load()
        return None

    def receive(self, message: Any) -> object:
        if self._erased and not isinstance(message, Idle | Recover | WindDown):
            return Promise.rejected(NotFound("The conversation has been deleted."))
        match message:
            case Stored(dispatch):
                self._advance(dispatch)
            case Finish(dispatch):
                if dispatch.waiting():
                    return self._written.giving(False)
                dispatch.leaving = True
                return True
            case Ended(dispatch) if self._is_live(dispatch):
                self._close(dispatch, dispatch.ending or LOST)
            case Send():
                return self._send(message)
            case Steer(agent, seq):
                self._queue(agent).tell(Queued(seq))
            case StopRuns(chain_id):
                return self._stop_runs(chain_id)
            case Rested(dispatch):
                dispatch.record = replace(dispatch.record, not_before=0)
                self._advance(dispatch)
            case Recover():
                for dispatch in list(self._live.values()):
                    self._advance(dispatch)
                return self._written
            case WindDown():
                return self._wind_down()
            case Erase():
                return self._erase()
            case Idle():
                self._put_away()
        return None

    def stopped(self, reason: BaseException | None) -> None:
        for dispatch in self._live.values():
            if dispatch.supervisor is not None:
                dispatch.journal.abandon()

    # Starting

    async def _reload(self) -> None:
        await self._stage.store.settled()
        self._load()

    def _load(self) -> None:
        self._arm_idle()
        try:
            self._ledger = Ledger(self._stage, self._shelf, self._shelf.info())
        except NotFound:
            self._erased = True
            return
        for run_id in self._shelf.open_run_ids() if self._ledger.last_seq else ():
            dispatch = self._ledger.load(run_id)
            self._live[dispatch.record.log.agent] = dispatch
            if dispatch.record.log.status == "running":
                dispatch.journal = self._journal(dispatch, lost=True)
                self._close(dispatch, LOST)
            else:
                self._advance(dispatch)

    # Messages

    def _send(self, send: Send) -> Promise[str]:
        agent, draft = send.agent, send.draft
        if draft.key is not None and (repeat := self._repeat(draft.key, draft.text)) is not None:
            return repeat
        if self._stage.closing:
            return Promise.rejected(RuntimeClosed("The runtime is closing."))
        live = self._live.get(agent)
        if live is not None:
            waiting = sum(seq > live.record.message_seq for seq in live.waiting()) + len(live.held)
            if waiting >= self._stage.limits.steering_queue:
                return Promise.rejected(
                    Overloaded(f"{waiting} messages already wait for {agent!r}. Send it later.")
                )
            if live.leaving or live.ending is not None:
                # Too late to steer. It starts the next run, as soon as this one has closed.
                live.held.append((send, reply := Promise[str]()))
                return reply

        batch = self._shelf.batch()
        seq = self._ledger.post(
            batch,
            text=draft.text,
            author=draft.author,
            to=(agent,),
            metadata=draft.metadata,
            attachments=draft.attachments,
        ).seq
        dispatch = live or self._ledger.open_run(batch, agent, [seq], draft.max_cost_cents)
        run_id = dispatch.record.log.id
        if draft.key is not None:
            receipt = self._receipts[draft.key] = rows.Receipt(run_id, digest(draft.text))
            batch.put(self._shelf.keys.receipt(draft.key), receipt)
        stored = self._submit(batch)
        if draft.key is not None:
            stored.on_settled(partial(self._receipts.pop, draft.key))
        if live is None:
            self._track(dispatch, stored)
        else:
            live.unheard.append(seq)
            self.upon(stored, Steer(agent, seq))
        return stored.giving(run_id)

    def _repeat(self, key: str, text: str) -> Promise[str] | None:
        receipt = self._receipts.get(key) or self._stage.store.get(
            self._shelf.keys.receipt(key), rows.RECEIPT
        )
        if receipt is None:
            return None
        if receipt.text_digest != digest(text):
            return Promise.rejected(InvalidInput(f"The key {key!r} was used for another message."))
        return self._written.giving(receipt.run_id)

    # Runs

    def _is_live(self, dispatch: Dispatch) -> bool:
        """Mail about a run can outlast the run, and even this instance."""
        return self._live.get(dispatch.record.log.agent) is dispatch

    def _track(self, dispatch: Dispatch, stored: Promise[None]) -> None:
        self._live[dispatch.record.log.agent] = dispatch
        dispatch.stored = stored
        self.upon(stored, Stored(dispatch))

    def _rewrite(self, dispatch: Dispatch) -> None:
        self._shelf.put_run(batch := self._shelf.batch(), dispatch.record)
        self._track(dispatch, self._submit(batch))

    def _advance(self, dispatch: Dispatch) -> None:
        """Take the next step with a run that has not been launched."""
        record = dispatch.record
        on_disk = dispatch.stored.settled and dispatch.stored.error is None
        if not on_disk or dispatch.supervisor is not None or not self._is_live(dispatch):
            return
        if record.stop_requested:
            dispatch.journal = self._journal(dispatch)
            self._close(dispatch, STOPPED)
        elif record.log.status == "pending":
            if self._ledger.mark_running(dispatch):
                self._rewrite(dispatch)
            elif record.not_before and dispatch.alarm is None:
                dispatch.alarm = self.after(self._ledger.delay_s(record), Rested(dispatch))
        elif not self._stage.closing:
            self._launch(dispatch)
        else:
            dispatch.record = replace(record, log=replace(record.log, status="pending"))
            self._rewrite(dispatch)

    def _launch(self, dispatch: Dispatch) -> None:
        record = dispatch.record
        queue = self._queue(record.log.agent)
        queue.tell(Queued(self._ledger.last_seq))
        dispatch.journal = self._journal(dispatch)
        seat = RunSeat(self._stage, self._ledger.info, dispatch, self.ref, queue)
        make = partial(RunSupervisor, dispatch, seat)
        dispatch.supervisor = self.spawn(Child(record.log.id, make, "temporary"))
        self.upon(dispatch.ended, Ended(dispatch))

    def _close(self, dispatch: Dispatch, ending: Ending) -> None:
        if dispatch.record.stop_requested and ending.reason in ("crash", "shutdown"):
            ending = STOPPED
        if dispatch.alarm is not None:
            dispatch.alarm.cancel()
        batch = self._shelf.batch()
        following = self._ledger.close_run(batch, dispatch, ending)
        stored = self._written = dispatch.journal.close(batch)
        stored.on_settled(dispatch.closed.adopt)
        del self._live[dispatch.record.log.agent]
        if following is not None:
            self._track(following, stored)
        for send, reply in dispatch.held:
            self._send(send).on_settled(reply.adopt)
        self._arm_idle()

    def _stop_runs(self, chain_id: str | None) -> Promise[None]:
        chosen = [each for each in self._live.values() if chain_id in (None, each.record.chain_id)]
        for dispatch in chosen:
            if not dispatch.record.stop_requested:
                dispatch.record = replace(dispatch.record, stop_requested=True)
                dispatch.leaving = True
                self._rewrite(dispatch)
                self._tell_run(dispatch, Stop(STOPPED))
        return all_of([self._written, *(each.closed for each in chosen)])

    def _wind_down(self) -> Promise[None]:
        launched = [each for each in self._live.values() if each.supervisor is not None]
        for dispatch in launched:
            self._tell_run(dispatch, WindDown())
        return all_of([self._written, *(each.closed for each in launched)])

    def _tell_run(self, dispatch: Dispatch, message: Stop | WindDown) -> None:
        if dispatch.supervisor is not None and dispatch.supervisor.alive:
            dispatch.supervisor.tell(message)

    def _queue(self, agent: str) -> Ref[Any]:
        name = f"steering:{agent}"
        return self.child(name) or self.spawn(
            Child(name, partial(SteeringQueue, self._shelf, agent))
        )

    def _journal(self, dispatch: Dispatch, *, lost: bool = False) -> Journal:
        return Journal(self._shelf, dispatch.record, self._stage.ticker, lost=lost)

    def _submit(self, batch: Batch) -> Promise[None]:
        self._written = self._stage.store.submit(batch)
        return self._written

    # Leaving

    def _erase(self) -> Promise[bool]:
        if self._live or not self._written.settled:
            return self._written.giving(False)
        self._shelf.erase(batch := self._shelf.batch(), self._ledger.info)
        self._erased = True
        return self._submit(batch).giving(True)

    def _arm_idle(self) -> None:
        if not self._idle_armed:
            self._idle_armed = True
            self.after(self._stage.limits.conversation_idle_s, Idle())

    def _put_away(self) -> None:
        self._idle_armed = False
        if self._live:
            return
        if self.has_mail or not self._written.settled:
            self._arm_idle()
        else:
            self.stop()
