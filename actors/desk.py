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


class _Question(Struct):
    approval: Approval
    outcome: Promise[Outcome]
    expiry: Timer | None = None


class Desk:
    """Keeps a question and its answer until its chain of runs ends, so no recovery asks twice."""

    __slots__ = ("_actor", "_ledger", "_questions", "_shelf", "_stage")

    def __init__(self, actor: Actor[Any], stage: Stage, shelf: Shelf, ledger: Ledger) -> None:
        self._actor = actor
        self._stage = stage
        self._shelf = shelf
        self._ledger = ledger
        self._questions: dict[str, _Question] = {}

    def load(self) -> None:
        for _, value in self._stage.store.scan(self._shelf.keys.approvals):
            self._keep(rows.APPROVAL.decode(value))

    def ask(self, asked: Approval) -> Promise[tuple[Approval, Promise[Outcome]] | None]:
        question = self._questions.get(asked.id)
        if question is None and self._stage.oversight.approver is None:
            return Promise.resolved(None)
        question = question or self._keep(asked)
        self._put(batch := self._shelf.batch(), question, run_id=asked.run_id)
        return self._ledger.submit(batch).giving((question.approval, question.outcome))

    def decide(self, decision: Decide) -> Promise[None]:
        question = self._questions.get(decision.approval_id)
        if question is not None and question.approval.answer == decision.outcome:
            return self._ledger.written
        if question is None or question.approval.answer is not None:
            return Promise.rejected(NotFound("That approval is no longer pending."))
        assert question.expiry is not None
        question.expiry.cancel()
        self._put(batch := self._shelf.batch(), question, answer=decision.outcome)
        if decision.outcome == "always" and (remedy := question.approval.remedy):
            info = self._ledger.info
            self._ledger.amend(batch, replace(info, granted=amend(info.granted, remedy)))
        stored = self._ledger.submit(batch)
        stored.giving(decision.outcome).on_settled(question.outcome.adopt)
        return stored

    def withdraw(self, batch: Batch, chain_id: str) -> None:
        for approval_id, question in list(self._questions.items()):
            if question.approval.chain_id == chain_id:
                del self._questions[approval_id]
                if question.expiry is not None:
                    question.expiry.cancel()
                batch.delete(self._shelf.keys.approvals + digest(approval_id))
                batch.delete(self._shelf.keys.workspace.approvals + digest(approval_id))

    def _keep(self, approval: Approval) -> _Question:
        question = self._questions[approval.id] = _Question(approval, Promise())
        if approval.answer is not None:
            question.outcome.resolve(approval.answer)
        else:
            left_s = (approval.expires_at - self._stage.now()).total_seconds()
            left_s = min(left_s, self._stage.limits.approval_timeout_s)
            question.expiry = self._actor.after(left_s, Expire(approval.id))
        return question

    def _put(self, batch: Batch, question: _Question, **changes: Any) -> None:
        approval = question.approval = replace(question.approval, **changes)
        keys, part = self._shelf.keys, digest(approval.id)
        batch.put(keys.approvals + part, approval)
        if approval.answer is None:
            batch.put(keys.workspace.approvals + part, self._shelf.id)
        else:
            batch.delete(keys.workspace.approvals + part)
