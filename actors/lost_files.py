"""Telling a run that its store has moved to a machine which does not have its files."""

from typing import Final

from callboard.actors.seat import RunSeat
from callboard.domain.history import AssistantMessage
from callboard.isolation.disk import read_if_there, write_private

FILES_GONE: Final = (
    "This conversation has moved to another machine, and its files did not come along. Whatever "
    "was written or committed and not pushed is gone, or is as it stood at some earlier time. "
    "Look at the files before you rely on them."
)


async def tell_of_lost_files(seat: RunSeat) -> None:
    """Each thread keeps, beside the files, the mark under which it last ran."""
    from callboard.harness.coding import coding_tools

    seat.may_have_moved = False
    site, journal, agent = seat.stage.site, seat.journal, seat.dispatch.role.agent
    on_files = not {each.spec.name for each in coding_tools}.isdisjoint(seat.kit.tools)
    if not (on_files or seat.ledger.info.repos or agent.adapter != "harness"):
        return
    mark = str(site.files_mark).encode()
    path = seat.host.workplace.state_file(f"{journal.thread_id}.mark")
    if await site.blocking(lambda: read_if_there(path)) == mark:
        return
    history = journal.history
    if journal.length > len(history) or any(type(each) is AssistantMessage for each in history):
        journal.note("filesGone", FILES_GONE)
        await journal.commit()  # First, so that a crash repeats the note and never loses it.

    def keep() -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, mark)

    await site.blocking(keep)
