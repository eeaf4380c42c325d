"""Stores as releases wrote them.

`format-N-vVERSION.txt` has one row a line, key and value in base64. The `.json` beside it is what
the public API read from it at the time. `work-*` are the same for tickets, pipelines and the rest.
"""

from base64 import b64decode
from pathlib import Path

import msgspec

from callboard.store.maintenance.access import frozen
from callboard.store.maintenance.copies import write_rows

HERE = Path(__file__).parent
FIXTURES = sorted(HERE.glob("format-*.txt"))
WORK_FIXTURES = sorted(HERE.glob("work-*.txt"))


def rows_of(fixture):
    return dict(map(b64decode, line.split()) for line in fixture.read_text().splitlines())


def load(rows, data):
    (data / "store").mkdir(parents=True)
    write_rows(data / "store/data.mdb", iter(sorted(rows.items())))
    return data


def stored(data):
    with frozen(data) as disk:
        return dict(disk.rows())


async def read_whole(runtime):
    """All that the public API shows of the store, without waking a run."""
    found = {}
    for name in await runtime.workspaces():
        workspace = runtime.workspace(name)
        logs = await workspace.runs()
        runs = [await workspace.run(log.id) for log in logs if log.closed]
        chat = await workspace.conversation("finished")
        found[name] = {
            "agents": await workspace.agents(),
            "conversations": await workspace.conversations(),
            "runs": logs,
            "runs of one agent": [log.id for log in await workspace.runs(agent="agent")],
            "transcripts": [(await run.transcript())[:-1] for run in runs],
            "approvals": await workspace.approvals(),
            "budget": await workspace.budget("conversation"),
            "messages": await chat.messages(),
            "goal": await chat.goal(),
            "push": (await chat.explain(effects=["gitPush"])).decision,
        }
    return msgspec.json.decode(msgspec.json.encode(found))
