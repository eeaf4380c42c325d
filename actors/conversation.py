"""The conversation: it stores each message, and decides between steering and a new run."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from callboard.actors.desk import Desk, Expire
from callboard.actors.dispatch import Dispatch
from callboard.actors.ledger import PLAIN, Ledger
from callboard.actors.requests import Amended, Decide, Delegate, Finish, Raise
from callboard.actors.run import WindDown
from callboard.actors.runs import Choice, Ended, Rested, Runs, Steer, Stored
from callboard.actors.stage import Stage
from callboard.actors.steering import Queued
from callboard.domain.conversation import ConversationInfo, Draft
from callboard.domain.errors import Busy, InvalidInput, NotFound, Overloaded, RuntimeClosed
from callboard.store import rows
from callboard.store.batch import Batch
from callboard.store.keys import digest
from callboard.store.shelf import Shelf
from callboard.supervision import Actor, Ask, Backoff, Promise, Supervision

# For children that must outlive any number of crashes, and never take their parent down.
TIRELESS: Final = Supervision("dynamic", 2**31, within_s=10, backoff=Backoff(0.01, 5))


class Send(Ask[str], frozen=True):
    """The answer is the id of the first agent's run. `also` is stored along with the message."""

    agents: tuple[str, ...]
    draft: Draft
    also: Batch | None = None


class Compact(Ask[str], frozen=True):
    """The answer is the id of the run that compacts the agent's history."""

    agent: str
    draft: Draft


class Amend(Ask[ConversationInfo], frozen=True):
    """Change the record. `change` may raise `InvalidInput`. `draft` is the command, if any."""

    change: Callable[[ConversationInfo], ConversationInfo]
    draft: Draft = PLAIN


class HandBack(Ask[None], frozen=True):
    """End the takeover, with a message that every live run hears before it goes on."""

    draft: Draft


class StopRuns(Ask[None], frozen=True):
    """Answered once the chosen runs are closed."""

    chosen: Choice


class PauseRuns(Ask[None], frozen=True):
    chosen: Choice
    paused: bool


class Recover(Ask[None], frozen=True):
    """Start whatever is pending and can start."""


class Erase(Ask[bool], frozen=True):
    """Delete everything stored. The answer is False, and nothing is deleted, if a run is open."""


class Idle(Struct, frozen=True):
    """It may be time to put the conversation away."""


class Conversation(Actor[Any]):
    """Owns its record, the messages, the run records and the approvals.

    Its state runs ahead of the disk, and it answers only once the disk has caught up. A restart
    ends its runs, rebuilds from the store, and recovers them as it would after `kill -9`.
    """

    __slots__ = (
        "_desk",
        "_exists",
        "_idle_armed",
        "_ledger",
        "_receipts",
        "_runs",
        "_shelf",
        "_stage",
    )
    supervision = TIRELESS

    def __init__(self, stage: Stage, shelf: Shelf) -> None:
        self._stage = stage
        self._shelf = shelf
        self._ledger: Ledger
        self._desk: Desk
        self._runs: Runs
        self._exists = False
        self._receipts: dict[str, rows.Receipt] = {}
        self._idle_armed = False

    def started(self) -> Awaitable[None] | None:
        if self.restarts:
            return self._reload()
        self._load()
        return None

    def receive(self, message: Any) -> object:
        answer = self._answer(message)
        if not self._idle_armed and not (self._exists and self._runs.live):
            self._arm_idle()
        return answer

    def _answer(self, message: Any) -> object:
        if not self._exists:
            if isinstance(message, Idle) and self._shelf.id in self._stage.store.erasing:
                self.after(self._stage.limits.conversation_idle_s + 0.01, message)
            elif isinstance(message, Idle):
                self.stop()
            harmless = isinstance(message, Recover | WindDown)
            return None if harmless else Promise.rejected(NotFound("The conversation is deleted."))
        runs, ledger = self._runs, self._ledger
        match message:
            case Stored(dispatch):
                runs.advance(dispatch)
            case Finish(dispatch):
                if dispatch.waiting() or dispatch.compact:
                    return ledger.written.giving(False)
                dispatch.leaving = True
                return True
            case Ended(dispatch) if runs.is_live(dispatch):
                runs.close(dispatch, dispatch.fate())
            case Send():
                return self._send(message)
            case Idle():
                self._put_away()
            case Steer(agent, seq):
                runs.queue(agent).tell(Queued(seq))
            case Rested(dispatch):
                dispatch.record = replace(dispatch.record, not_before=0)
                runs.advance(dispatch)
            case Amended(dispatch) if runs.is_live(dispatch):
                runs.rewrite(dispatch)
            case Delegate():
                return runs.delegate(message)
            case Raise(approval):
                return self._desk.ask(approval)
            case Decide():
                return self._desk.decide(message)
            case Expire(approval_id):
                self._desk.decide(Decide(approval_id, "expired"))
            case Compact():
                return self._compact(message)
            case Amend():
                return self._amend(message)
            case HandBack(draft):
                return self._hand_back(draft)
            case StopRuns(chosen):
                return runs.stop(chosen)
            case PauseRuns(chosen, paused):
                return self._then_release(runs.pause(chosen, paused))
            case Recover():
                runs.release()
                return ledger.written
            case WindDown():
                return runs.wind_down()
            case Erase():
                return self._erase()
        return None

    def stopped(self, reason: BaseException | None) -> None:
        for dispatch in self._runs.live.values() if self._exists else ():
            if dispatch.launched:
                dispatch.journal.abandon()
        if self._exists:
            del self._runs, self._desk  # They refer back to this instance.

    async def _reload(self) -> None:
        await self._stage.store.settled()
        self._load()
        self._arm_idle()

    def _load(self) -> None:
        stage, shelf = self._stage, self._shelf
        try:
            self._ledger = ledger = Ledger(stage, shelf)
        except NotFound:
            return
        self._desk = Desk(self, stage, shelf, ledger)
        self._runs = Runs(self, stage, shelf, ledger, self._desk, self._closed)
        self._exists = shelf.id not in stage.store.erasing
        if ledger.last_run_id is not None and (run_ids := shelf.open_run_ids()):
            self._desk.load()
            self._runs.recover(run_ids)

    def _send(self, send: Send) -> Promise[str]:
        draft, ledger = send.draft, self._ledger
        if (repeat := self._repeat(draft)) is not None:
            return repeat
        for agent in send.agents:
            if (later := self._not_now(send, agent, alone=draft.alone)) is not None:
                return later
        batch = self._shelf.batch()
        if send.also is not None:
            batch.merge(send.also)
        if draft.mode is not None:
            ledger.amend(batch, replace(ledger.info, mode=draft.mode))
        if draft.wake.errand is None:  # No person has spoken if there is one.
            ledger.wakes_left = 0 if draft.plain else self._stage.limits.agent_wakes
        seq = self._post(batch, draft, send.agents)
        woken = [self._runs.address(batch, agent, seq, draft) for agent in send.agents]
        return self._submit(batch, draft, woken[0].record.log.id)

    def _submit(self, batch: Batch, draft: Draft, run_id: str) -> Promise[str]:
        """Store the batch, with a receipt if the draft has a key."""
        if draft.key is not None:
            receipt = self._receipts[draft.key] = rows.Receipt(run_id, digest(draft.text))
            batch.put(self._shelf.keys.receipt(draft.key), receipt)
        stored = self._runs.submit(batch)
        if draft.key is not None:
            stored.on_settled(partial(self._receipts.pop, draft.key))
        return stored.giving(run_id)

    def _post(self, batch: Batch, draft: Draft, to: tuple[str, ...]) -> int:
        return self._ledger.post(
            batch,
            text=draft.text,
            author=draft.author,
            to=to,
            mention=draft.mention,
            prompt=draft.prompt,
            owner=draft.owner,
            metadata=draft.metadata,
            attachments=draft.attachments,
        ).seq

    def _not_now(self, message: Send | Compact, agent: str, *, alone: bool) -> Promise[str] | None:
        """Refuse the message, or put it off, if the agent cannot take it at this moment."""
        if self._stage.closing:
            return Promise.rejected(RuntimeClosed("The runtime is closing."))
        if (live := self._runs.of(agent)) is None:
            return None
        if alone:
            return Promise.rejected(Busy(f"{agent!r} is at work here. Wait for it, or stop it."))
        waiting = sum(seq > live.record.message_seq for seq in live.waiting()) + len(live.held)
        if waiting >= self._stage.limits.steering_queue:
            return Promise.rejected(
                Overloaded(f"{waiting} messages already wait for {agent!r}. Send it later.")
            )
        if live.leaving or live.ending is not None:
            # Too late to steer. It starts the next run, as soon as this one has closed.
            live.held += ((message, reply := Promise[str]()),)
            return reply
        return None

    def _repeat(self, draft: Draft) -> Promise[str] | None:
        key = draft.key
        receipt = None if key is None else self._receipts.get(key) or self._shelf.receipt(key)
        if receipt is None:
            return None
        if receipt.text_digest != digest(draft.text):
            return Promise.rejected(InvalidInput(f"The key {key!r} was used for another message."))
        return self._ledger.written.giving(receipt.run_id)

    def _closed(self, dispatch: Dispatch) -> None:
        for message, reply in dispatch.held:
            again = self._send(message) if isinstance(message, Send) else self._compact(message)
            again.on_settled(reply.adopt)
        self._arm_idle()

    def _compact(self, message: Compact) -> Promise[str]:
        answer = self._repeat(message.draft) or self._not_now(message, message.agent, alone=False)
        if answer is not None:
            return answer
        batch = self._shelf.batch()
        if (dispatch := self._runs.of(message.agent)) is None:
            dispatch = self._runs.add(self._ledger.open_run(batch, message.agent, []))
        dispatch.compact = True
        return self._submit(batch, message.draft, dispatch.record.log.id)

    def _amend(self, message: Amend) -> Promise[ConversationInfo]:
        if (repeat := self._repeat(message.draft)) is not None:
            return repeat.giving(self._ledger.info)
        try:
            info = message.change(self._ledger.info)
        except InvalidInput as error:
            return Promise.rejected(error)
        if info != self._ledger.info or message.draft.key is not None:
            self._ledger.amend(batch := self._shelf.batch(), info)
            self._submit(batch, message.draft, run_id="")
            return self._runs.hold().giving(info)
        return self._ledger.written.giving(info)

    def _hand_back(self, draft: Draft) -> Promise[None]:
        ledger, runs = self._ledger, self._runs
        if ledger.info.takeover is None:
            return ledger.written
        ledger.amend(batch := self._shelf.batch(), replace(ledger.info, takeover=None))
        listening = (each for each in runs.live.values() if not each.leaving and not each.ending)
        agents = tuple({each.record.log.agent: None for each in listening if not each.record.depth})
        # This message must neither give a run the owner's rights nor take them away.
        wakes = [self._shelf.message(each.record.message_seq) for each in runs.live.values()]
        owner = bool(wakes) and all(wake is not None and wake.owner for wake in wakes)
        seq = self._post(batch, replace(draft, owner=owner), agents)
        for agent in agents:
            runs.address(batch, agent, seq)
        return self._then_release(runs.submit(batch))

    def _then_release(self, stored: Promise[None]) -> Promise[None]:
        self.upon(stored, Recover())
        return stored

    def _erase(self) -> Promise[bool]:
        ledger, erasing = self._ledger, self._stage.store.erasing
        if self._runs.live or not ledger.written.settled:
            return ledger.written.giving(False)
        self._shelf.erase(batch := self._shelf.batch(), ledger.info)
        self._exists = False
        erasing.add(self._shelf.id)
        stored = ledger.submit(batch)
        stored.on_settled(lambda _: erasing.discard(self._shelf.id))
        return stored.giving(True)

    def _arm_idle(self) -> None:
        if not self._idle_armed:
            self._idle_armed = True
            self.after(self._stage.limits.conversation_idle_s, Idle())

    def _put_away(self) -> None:
        self._idle_armed = False
        if self._runs.live:
            return
        if self.has_mail or not self._ledger.written.settled:
            self._arm_idle()
        else:
            self.stop()
