"""What `steer` and `stop` share: the conversation that is at work."""

from typing import TYPE_CHECKING

from callboard.cli.reading import no_conversation
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.runlog import AgentRunLog

if TYPE_CHECKING:
    from callboard.remote.handles import RemoteWorkspace


def only_one(names: list[str]) -> str:
    """Nobody steers or stops another's run by leaving a name out."""
    if not (names := sorted(set(names))):
        raise NotFound("Nothing is running.")
    if len(names) > 1:
        shown = ", ".join(names[:10]) + ", …" * (len(names) > 10)
        raise InvalidInput(f"Several conversations are at work, so name one: {shown}.")
    return names[0]


async def at_work(workspace: "RemoteWorkspace", name: str | None) -> tuple[str, list[AgentRunLog]]:
    """The conversation of that name, or else the only one with open runs, and those runs."""
    from callboard.remote.handles import info_if_there

    if name is None:
        ids = [run_id for each in await workspace.presence() for run_id in each.open_run_ids]
        name = only_one([(await (await workspace.run(i)).log()).conversation for i in ids[:20]])
    elif await info_if_there(workspace, name) is None:
        raise no_conversation(name)
    logs = await (await workspace.conversation(name)).runs()
    return name, [log for log in logs if not (log.closed or log.spawned_by_run_id)]
