"""The checker: it has a second agent review what a run did."""

from msgspec.structs import replace

from callboard.actors.change import Change, WorkReaction
from callboard.domain import check as rules
from callboard.domain.check import Check, CheckStatus, Finding
from callboard.domain.conversation import Wake
from callboard.domain.dispatch import RunRecord
from callboard.domain.errand import Errand
from callboard.domain.published import AgentRunCompleted, CheckCompleted, DomainEvent
from callboard.domain.summons import Seat, Setting
from callboard.harness.builtin import add_finding
from callboard.store.board import CHECKS
from callboard.store.feeds import stored_events
from callboard.store.shelf import Shelf


class Checker(WorkReaction):
    """The review is a read-only run in the same conversation, so it sees the same worktrees."""

    name = "checker"

    def wants(self, event: DomainEvent) -> bool:
        if type(event) is not AgentRunCompleted or not event.concludes:
            return False
        if event.errand is not None and event.errand.checks is not None:
            return True
        return self._checker(event) is not None

    def hear(self, change: Change, event: AgentRunCompleted) -> None:
        shelf = change.catalog.shelf(event.conversation_id)
        if not shelf.exists():
            return
        if event.errand is not None and event.errand.checks is not None:
            _conclude(change, shelf, event, event.errand.checks)
        elif (checker := self._checker(event)) is not None:
            _begin(change, shelf, event, checker)

    def _checker(self, event: AgentRunCompleted) -> str | None:
        if event.stop_reason != "finished" or event.mode == "review":
            return None
        profile = self.stage.profile(event.workspace, event.agent)
        return None if profile is None else profile.checker


def _begin(change: Change, shelf: Shelf, event: AgentRunCompleted, checker: str) -> None:
    record = shelf.run(event.run_id)
    if record.compact or _follows_review(shelf, record):
        return
    log = record.log
    check = Check(
        id=log.id,
        conversation=log.conversation,
        agent=log.agent,
        checker=checker,
        ticket_id=log.ticket_id,
        started_at=change.now,
    )
    cap_cents = _allowance(shelf, record)
    if change.is_called_off(log.conversation):
        refusal: str | None = rules.CALLED_OFF
    else:
        refusal = rules.CAP_SPENT if cap_cents == 0 else change.overspent(log.pipeline_run_id)
    if refusal is not None:
        _end(change, shelf, event, replace(check, summary=refusal), "failed")
        return
    if (lack := change.stage.lack(change.workspace, checker)) is not None:
        check = replace(check, summary=f"The review had to wait. {lack}")
    change.put(CHECKS, log.id, check, shelf)
    step = event.errand.step if event.errand else None
    errand = Errand(change.new_id(), change.stage.cause_of(event), "review", step, log.id)
    chain = [log.id]
    while chain[-1] != record.chain_id:
        chain.append(shelf.run(chain[-1]).log.parent_run_id or record.chain_id)
    events = (each for run_id in reversed(chain) for each in stored_events(shelf, run_id))
    asked = shelf.message(record.message_seq)
    change.summon(
        Seat(log.conversation, checker, shelf.id),
        rules.request(log, checker, events),
        Wake("followUp", pipeline_run_id=log.pipeline_run_id, errand=errand),
        Setting(metadata=asked.metadata if asked else {}),
        cap_cents,
    )


def _follows_review(shelf: Shelf, record: RunRecord) -> bool:
    """Whether a review's mention led to this run. To check it would be to go round in a circle."""
    while (message := shelf.message(record.message_seq)) and message.run_id is not None:
        record = shelf.run(message.run_id)
        if record.errand is not None and record.errand.checks is not None:
            return True
    return False


def _allowance(shelf: Shelf, record: RunRecord) -> float | None:
    """What is left of the message's cap. Agents that the reply woke have been given all of it."""
    if record.allowance_nanocents is None:
        return None
    reply = next((m for m in shelf.messages(record.after_seq) if m.run_id == record.log.id), None)
    return 0 if reply is not None and reply.to else record.share_cents(1)


def _conclude(change: Change, shelf: Shelf, event: AgentRunCompleted, check_id: str) -> None:
    if (check := change.get(CHECKS, check_id)) is None:
        return
    review = shelf.run(event.run_id).log
    handed = (review.output or {}).get("findings", ())
    findings = tuple(Finding(**add_finding.understood(each)) for each in handed)
    check = replace(check, findings=findings, summary=review.summary, run_id=review.id)
    _end(change, shelf, event, check, rules.verdict(review.delivered, findings))


def _end(
    change: Change, shelf: Shelf, event: AgentRunCompleted, check: Check, status: CheckStatus
) -> None:
    change.put(CHECKS, check.id, replace(check, status=status), shelf)
    change.publish(
        CheckCompleted,
        agent=check.agent,
        cause=event.cause,
        conversation_id=shelf.id,
        run_id=check.id,
        checker=check.checker,
        status=status,
        ticket_id=check.ticket_id,
    )
