"""The kill campaign's agents and callers, over a cluster. Workers load `app` from here."""

import os
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from callboard import Agent, Limits, NotFound, Text, Unconfirmed
from callboard.cluster import replica
from callboard.testing import FunctionModel, cast
from callboard.testing import observations as seen
from callboard.testing.witness import witnessed
from tests.chaos.life import Life
from tests.cluster.support import in_each_shard

FOLDER_VARIABLE = "CALLBOARD_CHAOS_FOLDER"
SHARDS = 4
WORKSPACES = in_each_shard(SHARDS)


class Load(Life):
    agents = tuple(
        replace(agent, workspace=workspace, monthly_budget_cents=0)
        for workspace in WORKSPACES
        for agent in cast.AGENTS
        if agent.workspace == "default"
    )

    async def call(self, runtime, callers, stopping):
        """Until `stopping` is set. Then let every run finish."""
        self.runtime = runtime
        async with anyio.create_task_group() as background:
            background.start_soon(self._answer_what_is_pending)
            async with (
                anyio.create_task_group() as self.tasks,
                anyio.create_task_group() as calling,
            ):
                for _ in range(callers):
                    calling.start_soon(self._caller)
                await stopping.wait()
                calling.cancel_scope.cancel()
            assert await runtime.idle() == []
            background.cancel_scope.cancel()

    async def _answer_what_is_pending(self):
        while True:
            await anyio.sleep(0.3)
            for workspace in map(self.runtime.workspace, WORKSPACES):
                for approval in await workspace.approvals():
                    self.observe(seen.answering(approval, "once"))
                    with suppress(NotFound, Unconfirmed):
                        await workspace.approve(approval.id, "once")

    async def _pause(self):
        await anyio.sleep(self.random.choice((0, 0.01, 0.05, 0.1, 0.3)))


async def _here(_request):
    yield Text("Here.")


def _app():
    replica.TAIL_RECORDS = 300  # So that faults strike snapshots and trimming too.
    load = Load(Path(os.environ[FOLDER_VARIABLE]), [], None)
    probes = [Agent(name="probe", workspace=w, model=FunctionModel(_here)) for w in WORKSPACES]
    return cast.OPTIONS | {
        "agents": [*load._agents(), *(witnessed(each, load.observe) for each in probes)],
        "limits": Limits(steering_queue=4, recovery_backoff_s=0.05, agent_wakes=2),
        "approver": load._approver,
        "recall": False,
    }


if FOLDER_VARIABLE in os.environ:
    app = _app()
