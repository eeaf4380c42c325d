"""Taking up every open run."""

from callboard.cli.console import Console
from callboard.domain.runlog import AgentRunLog
from callboard.runtime import Runtime
from callboard.store.catalog import open_runs


async def resume_all(runtime: Runtime, console: Console) -> bool:
    """They all run at once, and are shown one after another. Return whether all delivered."""
    logs = [shelf.run(run_id).log for shelf, run_id in open_runs(runtime._stage.store)]
    firsts: dict[tuple[str, str], AgentRunLog] = {}
    for log in logs:
        if log.spawned_by_run_id is None:
            firsts.setdefault((log.workspace, log.conversation), log)
    if not firsts:
        await console.say("There is nothing to resume.")
    # Getting a conversation recovers it.
    chats = [
        await runtime.workspace(workspace).conversation(conversation)
        for workspace, conversation in firsts
    ]
    delivered = True
    for chat, log in zip(chats, firsts.values(), strict=True):
        if console.interrupted.is_set():
            return False
        still_open = [each for each in await chat.runs() if not each.closed]
        if any(runtime._lack(each) for each in still_open):
            continue
        workspace = runtime.workspace(log.workspace)
        chat = await workspace.conversation(chat.name, agent=log.agent)
        log = await (await workspace.run(log.id)).log()
        await console.say(f"Resuming {_place(log)}. {log.summary}")
        run = await workspace.run(log.successor_run_id or log.id)
        delivered &= (await console.attend(workspace, chat, run)).delivered
    if console.interrupted.is_set():
        return False
    stuck = await runtime.idle()
    for log, lack in stuck:
        await console.say(f"Run {log.id} of {_place(log)} cannot start. {lack}")
    return delivered and not stuck


def _place(log: AgentRunLog) -> str:
    where = "" if log.workspace == "default" else f" in workspace {log.workspace}"
    return f"conversation {log.conversation}{where}"
