"""The agents with which Callboard simulates itself. A message is the script of its own reply.

In `m7: look+look charge`, the first turn calls `look` twice, the second calls `charge`, and the
third answers in words. To exercise a new feature, add its tool or move, and a script.
"""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from random import Random
from typing import Any, Final

from callboard.domain.agent import Agent
from callboard.domain.approval import Answer, Approval
from callboard.domain.cost import Price
from callboard.domain.events import Text, Thinking, ToolCall, Usage
from callboard.domain.history import AssistantMessage, UserMessage
from callboard.domain.limits import Limits
from callboard.domain.model import Part, Request
from callboard.harness.context import Context
from callboard.harness.tool import tool
from callboard.isolation.settings import IsolationSettings
from callboard.testing import observations as seen
from callboard.testing.evidence import Evidence
from callboard.testing.scripted import FunctionModel
from callboard.testing.simulator.world import current

SCRIPTS: Final = [
    "",
    "",
    "look",
    "charge",
    "charge charge",
    "look+look+peek",
    "look+charge+look",
    "charge+charge look",
    "again again again again",
    "again+again+again",
    "look slow",
    "unknown+charge",
    "submit_output",
    "charge submit_output",
    "wipe",
    "wipe+charge wipe",
    "task",
    "task+task+look charge",
    "nest",
    "guarded",
    "dump dump look",
    "remember get_messages",
    "ping",
]

# A move's tool, and its arguments from the call's id. Any other move calls the tool of its own
# name, with `{"what": id}`.
MOVES: Final[dict[str, Callable[[str], tuple[str, dict[str, Any]]]]] = {
    "again": lambda _: ("again", {}),
    "submit_output": lambda call: ("submit_output", {"output": len(call)}),
    "submit_plan": lambda call: (
        "submit_plan",
        {"goal": call, "steps": [{"id": "a", "description": "Do it."}]},
    ),
    "complete_goal": lambda _: ("complete_goal", {}),
    "remember": lambda call: ("remember", {"fact": f"There was a call {call}."}),
    "get_messages": lambda _: ("get_messages", {"query": "look"}),
    "task": lambda call: ("task", {"prompt": f"{call}: charge"}),
    "nest": lambda call: ("task", {"prompt": f"{call}: task+look"}),
    "guarded": lambda call: ("task", {"prompt": f"{call}: wipe slow"}),
}

_SCRIPT: Final = re.compile(r"\b(m[\d.]+):([\w+ ]*)$")


@tool(read_only=True)
async def look(what: str, context: Context) -> str:
    """Read something, and report progress."""
    context.report("looking")
    return f"saw {what}"


@tool(read_only=True)
def peek(what: str) -> str:
    """Read something, in the thread pool."""
    return f"glimpsed {what}"


@tool(read_only=True)
async def again() -> str:
    """Always the same call, so that it makes a loop."""
    return "the same"


@tool
async def charge(what: str) -> str:
    """Stands for an effect that must not happen twice."""
    return f"charged {what}"


@tool
async def slow(what: str) -> str:
    """An effect that outlasts the watchdog's patience and a close's grace time."""
    await current().sleep(100)
    return f"waited for {what}"


@tool(effects=["fileDelete"])
async def wipe(what: str) -> str:
    """An effect that needs approval."""
    return f"wiped {what}"


@tool(read_only=True)
async def dump(what: str) -> str:
    """A result that fills a small window."""
    return what.ljust(9_000, ".")


async def follow_script(request: Request) -> AsyncIterator[Part]:
    name, script, turn = "m0", "", 0
    for item in reversed(request.messages) if request.purpose == "turn" else ():
        if isinstance(item, UserMessage) and (found := _SCRIPT.search(item.text)):
            name, script = found.groups()
            break
        turn += isinstance(item, AssistantMessage)
    yield Usage(100, 0, cost_cents=0.25)
    if not turn:
        yield Thinking("hm")
    yield Text(f"{name}.{turn} ")
    turns = script.split()
    if turns[turn:] == ["ping"]:
        peers = " ".join(f"@{each.name}" for each in AGENTS if each.name != request.agent)
        yield Text(f"{peers} {name}.9: ping")
    elif turn < len(turns):
        for place, move in enumerate(turns[turn].split("+")):
            call = f"{name}.{turn}.{place}"
            yield ToolCall(call, *(MOVES[move](call) if move in MOVES else (move, {"what": call})))
    else:
        yield Text("done")
    yield Usage(100, 10 + turn, cost_cents=1.0)


async def approver(approval: Approval) -> Answer | None:
    """None leaves the question to a caller, or to its time-out."""
    world = current()
    process = world.process
    process.observe(seen.Asked(approval.id))
    await world.sleep(world.timing.choice((0, 0.01, 0.2, 100)))
    answers: list[Answer | None] = ["once", "once", "always", "deny", None]
    if answer := world.timing.choice(answers):
        process.observe(seen.answering(approval, answer))
    return answer


async def hook(*_: object) -> None:
    """Changes nothing, but gives a fault one more place to strike."""
    await current().sleep(current().latency(0.02))


def wiping_needs_approval(evidence: Evidence) -> Iterator[str]:
    approved: set[tuple[str, str]] = set()
    trusted: set[str] = set()
    for each in evidence.observations:
        if isinstance(each, seen.Answering) and each.answer != "deny":
            approved.add((each.chain_id, each.id))
            if each.answer == "always" and (run := evidence.runs.get(each.chain_id)):
                trusted.add(run.conversation_id)
        elif isinstance(each, seen.ToolStarted) and each.tool == "wipe":
            run = evidence.runs.get(each.run_id)
            if (
                run
                and run.conversation_id not in trusted
                and (run.chain_id, each.id) not in approved
            ):
                yield f"The call {each.id} to wipe started, and nobody had approved it."


MODEL: Final = FunctionModel(follow_script)
TOOLS: Final = (look, peek, again, dump, charge, slow, wipe)
EFFECTS: Final = tuple(each.spec.name for each in TOOLS if not each.read_only)

_agent: Final = partial(Agent, model=MODEL, tools=TOOLS, price=Price(1, 1), autonomous=True)
AGENTS: Final = (
    _agent(name="plain", monthly_budget_cents=4),
    _agent(name="plain", workspace="other", max_subagents=1),
    _agent(name="watched", silence_limit_s=60),
    _agent(name="capped", max_cost_cents=1.5, monthly_budget_cents=2),
    _agent(name="typed", output=int),
    _agent(
        name="small", context_window=3_000, fallback_model=FunctionModel(follow_script, "spare")
    ),
)

# The cast starts no process, and a probe for a sandbox would make a seed depend on its host.
OPTIONS: Final[dict[str, Any]] = {"isolation": IsolationSettings(sandbox="off")}


def draw_options(random: Random) -> dict[str, Any]:
    """Small bounds, so that a short workload reaches them."""
    return {
        "limits": Limits(
            steering_queue=random.choice((1, 2, 256)),
            model_retries=random.choice((0, 1, 5)),
            conversation_idle_s=random.choice((0.02, 0.3, 2)),
            agent_wakes=2,
            approval_timeout_s=random.choice((5, 150)),
        ),
        "recover": random.random() < 0.85,
        "approver": random.choice((approver, approver, approver, None)),
        "before_tool": random.choice((hook, None, None)),
        "after_tool": random.choice((hook, None, None)),
    }
