"""A scene that puts a row in every table of the work that wakes agents."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime

import msgspec

from callboard import Agent, BudgetPolicy, Limits, Pipeline, Runtime, Step, ticket_tools
from tests.store.released.scene import Clock, Scene, do
from tests.support import Gate, ask

PROPOSAL = {
    "goal": "Ship",
    "roles": [{"name": "bob", "duty": "Work"}],
    "tickets": [{"id": "a", "title": "Build", "role": "bob"}],
    "budget_cents": 50,
}


class Team(Scene):
    """Until `resumed`, the second step of its pipeline never returns."""

    @asynccontextmanager
    async def open(self, data, **options):
        self.gate, self.machine = Gate(), Clock(self.start)
        agents = [
            Agent(name="ann", model=self.model, tools=ticket_tools, checker="bob"),
            Agent(name="bob", model=self.model),
        ]
        steps = [
            Step(id="a", function=lambda step: {"from": step.input}),
            Step(id="b", function=self._second, needs=["a"]),
        ]
        options |= {"pipelines": [Pipeline(name="p", steps=steps)], "machine": self.machine}
        limits = Limits(shutdown_grace_s=0)
        async with Runtime.open(data, agents=agents, limits=limits, **options) as runtime:
            yield runtime

    async def _second(self, step):
        return step.outputs["a"] if self.resumed else await self.gate()

    async def stage(self, runtime):
        """Leaves a wake owed to a conversation that is taken over, and a step under way."""
        await runtime.subscribe("broken", lambda _: 1 / 0, events=["CheckCompleted"], attempts=1)
        await runtime.put_budget_policy(BudgetPolicy(name="b", monthly_cents=1))
        launch = await runtime.conversation("launch", agent="bob", mode="orchestrate")
        proposal = await ask(launch, do(("propose_orchestration", PROPOSAL)))
        await runtime.approve_orchestration(proposal.id)
        chat = await runtime.conversation("held", agent="ann")
        await ask(chat, do(("create_ticket", {"title": "Made"})))
        await chat.idle()
        await chat.take_over()
        await chat.send("Wait")
        now = datetime.fromtimestamp(self.machine.now(), UTC)
        await runtime.schedule_follow_up("held", "Owed", at=now, key="owed")
        await runtime.schedule_follow_up("launch", "Later", after_s=999)
        await runtime.idle()
        await runtime.start_pipeline("p", "the input")
        await self.gate.reached.wait()

    @staticmethod
    async def read(runtime):
        lists = ("tickets", "pipeline_runs", "follow_ups", "orchestrations", "checks")
        lists += ("dead_letters", "budget_policies")
        found = {name: await getattr(runtime, name)() for name in lists}
        return msgspec.json.decode(msgspec.json.encode(found))
