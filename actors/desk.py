"""The approvals of one conversation."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from callboard.actors.ledger import Ledger
from callboard.actors.requests import Decide, Outcome
from callboard.actors.stage import Stage
from callboard.domain.approval import Approval
from callboard.domain.errors import NotFound
from callboard.domain.policy import amend
from callboard.store import rows
from callboard.store.batch import Batch
from callboard.store.keys import digest
from callboard.store.shelf import Shelf
from callboard.supervision import Actor, Promise, Timer


class Expire(Struct, frozen=True):
    approval_id: str


class Desk:
    """Keeps a question and its answer until its chain of runs ends, so no recovery asks twice."""

    def __init__(self, actor: Actor[Any], stage: Stage, shelf: Shelf, ledger: Ledger) -> None:
        self._actor = actor
        self._stage = stage
        self._shelf = shelf
        self._ledger = ledger
        self._approvals: dict[str, Approval] = {}
        self._outcomes: dict[str, Promise[Outcome]] = {}
        self._timers: dict[str, Timer] = {}

    def load(self) -> None:
        for _, value in self._stage.store.scan(self._shelf.keys.approvals):
            self._keep(rows.APPROVAL.decode(value))

    def ask(self, asked: Approval) -> Promise[tuple[Approval, Promise[Outcome]] | None]:
        known = self._approvals.get(asked.id)
        if known is None and self._stage.oversight.approver is None:
            return Promise.resolved(None)
        approval = self._keep(asked) if known is None else replace(known, run_id=asked.run_id)
        self._put(batch := self._shelf.batch(), approval)
        return self._ledger.submit(batch).giving((approval, self._outcomes[approval.id]))

    def decide(self, decision: Decide) -> Promise[None]:
        approval = self._approvals.get(decision.approval_id)
        if approval is not None and approval.answer == decision.outcome:
            return self._ledger.written
        if approval is None or approval.answer is not None:
            return Promise.rejected(NotFound("That approval is no longer pending."))
        self._timers.pop(approval.id).cancel()
        self._put(batch := self._shelf.batch(), replace(approval, answer=decision.outcome))
        if decision.outcome == "always" and approval.remedy:
            info = self._ledger.info
            self._ledger.amend(batch, replace(info, granted=amend(info.granted, approval.remedy)))
        stored = self._ledger.submit(batch)
        stored.giving(decision.outcome).on_settled(self._outcomes[approval.id].adopt)
        return stored

    def withdraw(self, batch: Batch, chain_id: str) -> None:
        for approval in [each for each in self._approvals.values() if each.chain_id == chain_id]:
            del self._approvals[approval.id], self._outcomes[approval.id]
            if (timer := self._timers.pop(approval.id, None)) is not None:
                timer.cancel()
            batch.delete(self._shelf.keys.approvals + digest(approval.id))
            batch.delete(self._shelf.keys.workspace.approvals + digest(approval.id))

    def _keep(self, approval: Approval) -> Approval:
        self._approvals[approval.id] = approval
        outcome = self._outcomes[approval.id] = Promise()
        if approval.answer is not None:
            outcome.resolve(approval.answer)
        else:
            left_s = (approval.expires_at - self._stage.now()).total_seconds()
            left_s = min(left_s, self._stage.limits.approval_timeout_s)
            self._timers[approval.id] = self._actor.after(left_s, Expire(approval.id))
        return approval

    def _put(self, batch: Batch, approval: Approval) -> None:
        self._approvals[approval.id] = approval
        keys, part = self._shelf.keys, digest(approval.id)
        batch.put(keys.approvals + part, approval)
        if approval.answer is None:
            batch.put(keys.workspace.approvals + part, self._shelf.id)
        else:
            batch.delete(keys.workspace.approvals + part)
