"""Taking up every open run."""

from callboard.cli.console import Console
from callboard.cli.opening import start_up_line
from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.runlog import AgentRunLog
from callboard.runtime import Runtime
from callboard.store.catalog import open_runs


async def resume_all(runtime: Runtime, console: Console) -> bool:
    """They all run at once, and are shown one after another. Return whether all delivered."""
    store = runtime._stage.store
    # Of each conversation, the oldest open run, and the last event stored before this process.
    left: dict[tuple[str, str], tuple[AgentRunLog, int]] = {}
    for shelf, run_id in open_runs(store):
        log, seen = shelf.run(run_id).log, store.last_number(shelf.keys.events(run_id))
        left.setdefault((log.workspace, log.conversation), (log, seen))
    await console.say(await start_up_line(runtime) if left else "There is nothing to resume.")
    for name, conversation in left:
        await runtime.workspace(name).conversation(conversation)  # Getting it recovers it.
    delivered = True
    for log, seen in left.values():
        workspace = runtime.workspace(log.workspace)
        chat = await workspace.conversation(log.conversation)
        if console.interrupted.is_set() or await chat.held():
            continue
        chat = await workspace.conversation(chat.name, agent=log.agent)
        await console.say(f"Resuming {_place(log)}.")
        last = await console.attend(workspace, chat, await workspace.run(log.id), seen)
        delivered &= last.delivered
    if console.interrupted.is_set():
        return False
    stuck = await runtime.idle()
    for log, lack in stuck:
        await console.say(f"Run {log.id} of {_place(log)} cannot start. {lack}")
    return delivered and not stuck


def _place(log: AgentRunLog) -> str:
    where = "" if log.workspace == DEFAULT_WORKSPACE else f" in workspace {log.workspace}"
    return f"conversation {log.conversation}{where}"
