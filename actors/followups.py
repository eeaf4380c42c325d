"""Follow-ups: scheduling and cancelling them, and the actor that fires them."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Final

from msgspec.structs import replace

from callboard.actors.alarm import Alarm, Due
from callboard.actors.change import Change
from callboard.domain.conversation import Draft, Wake
from callboard.domain.errand import Cause, Errand
from callboard.domain.errors import NotFound, Overloaded
from callboard.domain.followup import FollowUp, FollowUpRecord, Schedule, next_due
from callboard.domain.summons import Seat, Setting
from callboard.store.board import DUE, FOLLOW_UPS, FOLLOW_UPS_DUE
from callboard.store.shelf import Shelf

FIRINGS_PER_BATCH: Final = 256


class FollowUps(Alarm):
    """A firing and the next due time are one transaction. It keeps no state of its own."""

    name = "follow-ups"
    index = FOLLOW_UPS_DUE

    def ring(self, due: Iterator[Due]) -> None:
        dealt = 0
        for each in due:
            change = Change(self.stage, each.workspace)
            shelf = change.owner(FOLLOW_UPS, each.row_id)
            if shelf is not None and not self.stage.recovers(shelf.id):
                continue
            if change.read(each.key, DUE) is not None:
                if shelf is None:
                    change.batch.delete(each.key)
                    change.batch.bells.append(self.index)
                else:
                    _fire(change, shelf, change.need(FOLLOW_UPS, each.row_id))
                change.submit()
            if (dealt := dealt + 1) == FIRINGS_PER_BATCH:
                return


def schedule(
    change: Change,
    shelf: Shelf,
    agent: str,
    message: Draft,
    when: Schedule,
    cause: Cause | None,
    created_by: str | None = None,
    *,
    pipeline_run_id: str | None = None,
    step: str | None = None,
) -> str:
    if not shelf.exists():
        raise NotFound("The conversation has been deleted.")
    due_at = when.first(change.now)
    follow_up = FollowUp(
        id=change.new_id(),
        conversation=shelf.info().name,
        agent=agent,
        text=message.text,
        due_at=None,
        every_s=when.every_s,
        cron=when.cron,
        timezone=when.timezone,
        created_by=created_by,
        created_at=change.now,
    )
    record = FollowUpRecord(
        follow_up, cause, message.metadata, pipeline_run_id=pipeline_run_id, step=step
    )
    _put(change, shelf, record, due_at)
    return follow_up.id


def cancel(change: Change, follow_up_id: str) -> FollowUp:
    """A firing that has not yet woken its agent is withdrawn too."""
    record = change.need(FOLLOW_UPS, follow_up_id)
    shelf = change.owner(FOLLOW_UPS, follow_up_id)
    assert shelf is not None
    seat = _seat(shelf, record)
    if record.errand is not None and change.is_owed(seat, record.errand):
        change.withdraw(seat, record.errand)
    elif record.follow_up.status != "scheduled":
        return record.follow_up
    return _put(change, shelf, record, None, status="cancelled")


def _fire(change: Change, shelf: Shelf, record: FollowUpRecord) -> None:
    follow_up, seat = record.follow_up, _seat(shelf, record)
    if follow_up.created_by is not None and change.is_called_off(follow_up.conversation):
        _put(change, shelf, record, None, status="cancelled")  # The cancel crossed with its making.
        return
    fired = follow_up.fired
    # While its agent is busy, firings do not pile up behind it.
    if record.errand is None or not change.is_owed(seat, record.errand):
        try:
            change.check_budget(record.pipeline_run_id)
            if record.cause is not None:
                change.spend_wake(record.cause)
        except Overloaded:
            _put(change, shelf, record, None, status="exhausted")
            return
        cause = change.stage.touch(record.cause or Cause(change.new_id()))
        errand = Errand(change.new_id(), cause, step=record.step)
        wake = Wake("followUp", pipeline_run_id=record.pipeline_run_id, errand=errand)
        errand_id = change.summon(seat, follow_up.text, wake, Setting(metadata=record.metadata))
        record, fired = replace(record, errand=errand_id), fired + 1
    due_at = next_due(follow_up, change.now)
    _put(change, shelf, record, due_at, fired=fired, status="scheduled" if due_at else "done")


def _seat(shelf: Shelf, record: FollowUpRecord) -> Seat:
    return Seat(record.follow_up.conversation, record.follow_up.agent, shelf.id)


def _put(
    change: Change, shelf: Shelf, record: FollowUpRecord, due_at: datetime | None, **fields: Any
) -> FollowUp:
    old = record.follow_up
    if old.due_at is not None:
        change.clear_alarm(FOLLOW_UPS_DUE, old.due_at.timestamp(), old.id, owner=shelf)
    if due_at is not None:
        change.set_alarm(FOLLOW_UPS_DUE, due_at.timestamp(), old.id, owner=shelf)
    new = replace(old, due_at=due_at, **fields)
    change.put(FOLLOW_UPS, new.id, replace(record, follow_up=new), shelf)
    return new
