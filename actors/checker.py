"""The checker: it has a second agent review what a run did."""

from msgspec.structs import replace

from callboard.actors.change import Change, WorkReaction
from callboard.domain import check as rules
from callboard.domain.check import Check, Finding
from callboard.domain.conversation import Wake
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
    if record.compact:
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
    change.put(CHECKS, log.id, check, shelf)
    errand = Errand(change.new_id(), change.stage.cause_of(event), "review", checks=log.id)
    chain = [log.id]
    while chain[-1] != record.chain_id:
        chain.append(shelf.run(chain[-1]).log.parent_run_id or record.chain_id)
    events = (each for run_id in reversed(chain) for each in stored_events(shelf, run_id))
    asked = shelf.message(record.message_seq)
    change.summon(
        Seat(log.conversation, checker, shelf.id),
        rules.request(log, checker, events),
        Wake("followUp", errand=errand),
        Setting(metadata=asked.metadata if asked else {}),
    )


def _conclude(change: Change, shelf: Shelf, event: AgentRunCompleted, check_id: str) -> None:
    if (check := change.get(CHECKS, check_id)) is None:
        return
    review = shelf.run(event.run_id).log
    handed = (review.output or {}).get("findings", ())
    findings = tuple(Finding(**add_finding.understood(each)) for each in handed)
    status = rules.verdict(review.delivered, findings)
    check = replace(
        check, status=status, findings=findings, summary=review.summary, run_id=review.id
    )
    change.put(CHECKS, check.id, check)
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
