"""A team at work on scripted models: `python examples/team.py [DATA_DIRECTORY]`.

A lead proposes three tickets under one of its own, and the proposal is approved. Three agents work
in parallel, a reviewer checks each, and the lead is woken as each finishes. Bea overspends, which
pauses her and sets off a pipeline, and she still takes the next ticket.

Each call that starts something has a key. So kill it at any moment, run it again on the same
directory, and it ends the same.
"""

import sys
import tempfile

import anyio

from callboard import (
    Agent,
    BudgetPolicy,
    Pipeline,
    Runtime,
    Step,
    StepContext,
    Text,
    ToolCall,
    ToolResult,
    Trigger,
    Usage,
)
from callboard.testing import FunctionModel

JOBS = {"ada": "Write the parser", "bea": "Write the server", "cy": "Write the manual"}
PROPOSAL = {
    "goal": "Ship version one",
    "roles": [{"name": name, "duty": duty} for name, duty in {"lead": "Release", **JOBS}.items()],
    "tickets": [
        {"id": "release", "title": "Release it", "role": "lead"},
        *({"id": n, "title": job, "role": n, "parent": "release"} for n, job in JOBS.items()),
    ],
    "budget_cents": 500,
}


async def lead(request):
    may_propose = any(tool.name == "propose_orchestration" for tool in request.tools)
    if may_propose and not isinstance(request.messages[-1], ToolResult):
        yield ToolCall("", "propose_orchestration", PROPOSAL)
    else:
        yield Text("Noted.")


async def worker(request):
    await anyio.sleep(0.1)
    yield Text("It is written.")
    yield Usage(cost_cents=12 if request.agent == "bea" else 1)


async def reviewer(request):
    if isinstance(request.messages[-1], ToolResult):
        yield Text("Good enough.")
    else:
        yield ToolCall("", "add_finding", {"summary": "A comment is stale.", "severity": "nit"})


def describe(step: StepContext) -> str:
    return f"{step.input['agent']} is over her cap of {step.input['cap_cents']:g} cents."


AGENTS = [
    Agent(name="lead", model=FunctionModel(lead)),
    Agent(name="reviewer", model=FunctionModel(reviewer)),
    *(
        Agent(name=name, model=FunctionModel(worker), checker="reviewer", budget_policy="worker")
        for name in JOBS
    ),
]
OVERSPEND = Pipeline(
    name="overspend",
    triggers=[Trigger("BudgetThresholdCrossed", {"threshold": "hard"})],
    steps=[
        Step(id="describe", function=describe),
        Step(id="tell", agent="lead", prompt="Decide what to do about this.", needs=["describe"]),
    ],
)


async def main(data: str) -> None:
    policies = [BudgetPolicy(name="worker", monthly_cents=10)]
    async with Runtime.open(
        data, agents=AGENTS, pipelines=[OVERSPEND], budget_policies=policies
    ) as runtime:
        print("The team is at work.", flush=True)
        chat = await runtime.conversation("launch", agent="lead", mode="orchestrate")
        proposed = await (await chat.send("Ship version one.", key="goal")).wait()
        await runtime.approve_orchestration(proposed.id)
        ended = await runtime.wait_for_orchestration(proposed.id)
        await runtime.create_ticket("Mend the server", assignee="bea", key="mend")
        await runtime.idle()

        print(f"orchestration: {ended.status}")
        for ticket in reversed(await runtime.tickets()):
            print(f"ticket {ticket.title!r}: {ticket.status} by {ticket.assignee}")
        for check in sorted(await runtime.checks(), key=lambda check: check.agent):
            print(f"check of {check.agent}: {check.status}, {len(check.findings)} finding")
        for budget in await runtime.budgets():
            print(f"{budget.agent}: {budget.status} {[i.threshold for i in budget.incidents]}")
        for run in reversed(await runtime.pipeline_runs()):
            print(
                f"pipeline {run.pipeline}: {run.status}",
                {n: s.status for n, s in run.steps.items()},
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        anyio.run(main, sys.argv[1] if len(sys.argv) > 1 else scratch)
