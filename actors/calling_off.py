"""Ending what goes on in the conversation of a ticket or a pipeline step that is cancelled."""

from msgspec.structs import replace

from callboard.actors import followups
from callboard.actors.change import Change
from callboard.domain.check import CALLED_OFF
from callboard.domain.errand import Cause
from callboard.domain.summons import Seat
from callboard.store.board import CHECKS, FOLLOW_UPS, SUMMONS
from callboard.store.keys import digest


def call_off(change: Change, conversation: str, cause: Cause) -> None:
    """Cancel its agents' follow-ups, withdraw the reviews that are owed, and stop its runs."""
    if (shelf := change.catalog.named(conversation)) is None:
        return
    for record in list(change.rows(FOLLOW_UPS, conversation=conversation)):
        if record.follow_up.created_by is not None:
            followups.cancel(change, record.follow_up.id)
    for _, value in list(change.store.scan(change.summons_key(digest(conversation)))):
        summons = SUMMONS.decode(value)
        errand = summons.wake.errand
        if errand is not None and (check := change.get(CHECKS, errand.checks or "")) is not None:
            change.dismiss(summons.seat, (errand.id,), cause)
            change.put(CHECKS, check.id, replace(check, status="failed", summary=CALLED_OFF))
    for run in map(shelf.run, shelf.open_run_ids()):
        if not run.depth:
            change.dismiss(Seat(conversation, run.log.agent), (run.chain_id,), cause)
