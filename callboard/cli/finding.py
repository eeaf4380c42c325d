"""The run, conversation or approvals that a command means, from its server or else the store."""

from pathlib import Path
from typing import TYPE_CHECKING

from callboard.cli.reading import find_conversation, find_run, no_conversation, reading
from callboard.cli.served import Served, find_log
from callboard.domain.approval import Approval
from callboard.domain.conversation import ConversationInfo
from callboard.domain.runlog import AgentRunLog
from callboard.store.catalog import Catalog

if TYPE_CHECKING:
    from callboard.remote.handles import RemoteWorkspace


def run_meant(server: Served | None, data: Path, workspace: str, start: str | None) -> AgentRunLog:
    """With None, the newest that is not a subagent's."""

    def find(start: str | None) -> AgentRunLog:
        if server is not None and not server.here:
            return server.ask(workspace, lambda remote: find_log(remote, start))
        with reading(data) as store:
            shelf, run_id = find_run(Catalog(store, workspace), start)
            return shelf.run(run_id).log

    log = find(start)
    while start is None and log.spawned_by_run_id:
        log = find(log.spawned_by_run_id)
    return log


def conversation_meant(
    server: Served | None, data: Path, workspace: str, name: str | None
) -> ConversationInfo:
    """With None, that of the newest run."""

    async def find(remote: "RemoteWorkspace") -> ConversationInfo:
        from callboard.remote.handles import info_if_there

        meant = (await find_log(remote, None)).conversation if name is None else name
        if (info := await info_if_there(remote, meant)) is None:
            raise no_conversation(meant)
        return info

    if server is None or server.here:
        return find_conversation(data, workspace, name)
    return server.ask(workspace, find)


def pending_approvals(server: Served | None, data: Path, workspace: str) -> list[Approval]:
    if server is not None:
        return server.ask(workspace, lambda remote: remote.approvals())
    with reading(data) as store:
        return sorted(Catalog(store, workspace).approvals(), key=lambda each: each.expires_at)
