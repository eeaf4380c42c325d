"""A team with tickets, pipelines, follow-ups, orchestrations, a checker and subscribers."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final

import anyio
from msgspec import Struct, field

from callboard.domain.agent import Agent
from callboard.domain.budget import BudgetPolicy
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.events import Text, ToolCall, Usage
from callboard.domain.history import UserMessage
from callboard.domain.model import Part, Request
from callboard.domain.pipeline import Pipeline, Step, StepContext, Trigger
from callboard.domain.published import DomainEvent
from callboard.harness.work_tools import WORK_TOOLS
from callboard.runtime import Runtime
from callboard.store.keys import OUTBOX
from callboard.testing.scripted import FunctionModel
from callboard.testing.simulator.client import Client
from callboard.testing.simulator.world import current
from callboard.testing.workloads import Acts, random_traffic, talk
from callboard.testing.workloads.person import Person

PROMPTS: Final = ["", "", "please split", "please remind"]
PROPOSAL: Final = {
    "goal": "Ship",
    "roles": [{"name": name, "duty": "Work"} for name in ("lead", "ann", "bob")],
    "tickets": [
        {"id": "all", "title": "All", "role": "lead"},
        {"id": "a", "title": "First", "role": "ann", "parent": "all"},
        {"id": "b", "title": "Second", "role": "bob", "parent": "all", "depends_on": ["a"]},
    ],
    "budget_cents": 0,
}


class Notes(Struct):
    """What callers were told and user code saw. It is the `deps`, and outlives every crash."""

    made: list[tuple[str, str]] = field(default_factory=list)
    steps_called: list[str] = field(default_factory=list)
    heard: dict[str, list[int]] = field(default_factory=dict)
    heard_through: dict[str, int] = field(default_factory=dict)


async def _reply(request: Request) -> AsyncIterator[Part]:
    last, tools = request.messages[-1], {tool.name for tool in request.tools}
    asked = last.text if isinstance(last, UserMessage) else None
    call = partial(ToolCall, f"call{len(request.messages)}")
    yield Usage(100, 10, cost_cents=1.0)
    if asked is not None and "propose_orchestration" in tools:
        yield call("propose_orchestration", PROPOSAL)
    elif asked is not None and "add_finding" in tools:
        yield call("add_finding", {"summary": "A fault."})
    elif asked is not None and re.search(r"please split$", asked):
        for name in ("ann", "bob"):
            arguments = {"title": f"Part for {name}", "assignee": name}
            yield ToolCall(f"{name}{len(request.messages)}", "create_ticket", arguments)
    elif asked is not None and re.search(r"please remind$", asked):
        text = f"Reminder {len(request.messages)} of {request.agent} in {request.conversation}."
        yield call("schedule_follow_up", {"text": text, "after_s": 0})
    else:
        yield Text("done")


async def _compute(step: StepContext) -> str:
    world = current()
    await world.process.gate()
    step.deps.steps_called.append(step.key)
    await world.sleep(world.latency(0.3))
    if world.timing.random() < 0.2:
        raise OSError("It failed on purpose.")
    return step.key


_agent: Final = partial(Agent, model=FunctionModel(_reply), tools=WORK_TOOLS, max_subagents=0)
AGENTS: Final = (
    _agent(name="lead"),
    _agent(name="ann", checker="lead"),
    _agent(name="bob", budget_policy="small"),
)
POLICIES: Final = (BudgetPolicy(name="small", monthly_cents=2),)
PIPELINES: Final = (
    Pipeline(
        name="diamond",
        steps=[
            Step(id="top", function=_compute, retries=1),
            Step(id="left", agent="ann", prompt="Left.", needs=["top"], retries=1),
            Step(id="right", agent="bob", prompt="Right.", needs=["top"], mode="review"),
            Step(id="join", function=_compute, needs=["left", "right"]),
        ],
    ),
    Pipeline(
        name="alarm",
        triggers=[Trigger("BudgetThresholdCrossed", {"threshold": "hard"})],
        steps=[Step(id="tell", agent="bob", prompt="You overspent.")],
    ),
    Pipeline(
        name="echo",
        triggers=[Trigger("PipelineFinished")],
        steps=[Step(id="again", function=_compute)],
    ),
)


async def _make(person: Person, kind: str, make: Callable[[Runtime, str], Awaitable[Any]]) -> Any:
    """Insist on a keyed call, whose key is also in what it makes."""
    key = person.client.ticket(kind)
    made = await person.client.insist(lambda runtime: make(runtime, key))
    person.client.deps.made.append((key, made.id))
    await person.hesitate()
    return made


async def ticket(person: Person) -> None:
    random, insist = person.random, person.client.insist
    first, second = (random.choice(AGENTS).name for _ in range(2))
    text = random.choice(PROMPTS)
    made = await _make(
        person, "ticket", lambda r, key: r.create_ticket(key, text, assignee=first, key=key)
    )
    if (luck := random.random()) < 0.15:
        await insist(lambda runtime: runtime.cancel_ticket(made.id))
    elif luck < 0.3:
        await insist(lambda runtime: runtime.assign_ticket(made.id, second))
    elif luck < 0.5:
        await insist(lambda runtime: runtime.wait_for_ticket(made.id))


async def pipeline(person: Person) -> None:
    made = await _make(person, "run", lambda r, key: r.start_pipeline("diamond", key, key=key))
    if person.random.random() < 0.25:
        await person.client.insist(lambda runtime: runtime.cancel_pipeline_run(made.id))


async def follow_up(person: Person) -> None:
    random = person.random
    when: dict[str, Any] = random.choice(({"after_s": 0.5}, {"every_s": 2}, {"cron": "* * * * *"}))

    async def schedule(runtime: Runtime, key: str) -> Any:
        await runtime.conversation("diary", agent="lead")
        return await runtime.schedule_follow_up("diary", key, key=key, **when)

    made = await _make(person, "follow-up", schedule)
    await person.client.sleep(random.choice((0.4, 5, 70 if "cron" in when else 3)))
    await person.client.insist(lambda runtime: runtime.cancel_follow_up(made.id))


async def orchestrate(person: Person) -> None:
    chat = person.client.chat(person.client.ticket("launch"), "lead")
    await chat.attempt(lambda each: each.set_mode("orchestrate"))
    await chat.send(person.message(), key=person.client.ticket("key"))
    await chat.idle()

    async def approve(runtime: Runtime) -> None:
        for proposed in await runtime.orchestrations(status="proposed"):
            with suppress(NotFound):
                await runtime.approve_orchestration(proposed.id)

    await person.client.insist(approve)


async def subscribe(person: Person) -> None:
    """Hear all that has been published, across whatever restarts come between."""
    name, notes = person.client.ticket("hook"), person.client.deps
    heard = notes.heard[name] = []

    async def handle(event: DomainEvent) -> None:
        if event.seq % 5 == 0:
            raise OSError("It failed on purpose.")
        heard.append(event.seq)

    async def listen(runtime: Runtime) -> None:
        with suppress(InvalidInput):  # An earlier try got this far.
            await runtime.subscribe(name, handle, from_start=True, attempts=2)
        through = runtime._stage.store.last_number(OUTBOX)
        await runtime.idle()
        notes.heard_through[name] = through

    await person.client.insist(listen)
    await person.client.insist(lambda runtime: runtime.unsubscribe(name))


ACTS: Final[Acts] = {
    ticket: 4,
    pipeline: 3,
    follow_up: 2,
    orchestrate: 1.5,
    subscribe: 1,
    talk.send: 1,
    talk.stop: 0.5,
    talk.delete: 0.5,
    talk.reopen: 1,
}


async def traffic(client: Client) -> None:
    """It ends by cancelling what is still scheduled: a clock that is set back puts that off."""
    callers = client.tasks
    async with anyio.create_task_group() as client.tasks:
        await random_traffic(PROMPTS, ACTS)(client)
    client.tasks = callers

    async def cancel_the_rest(runtime: Runtime) -> None:
        await runtime.idle()
        while left := await runtime.follow_ups(status="scheduled"):
            await runtime.cancel_follow_up(left[0].id)
            await runtime.idle()

    await client.insist(cancel_the_rest)
