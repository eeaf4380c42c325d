"""The agents with which Callboard simulates itself. A message is the script of its own reply.

In `m7: look+look charge`, the first turn calls `look` twice, the second calls `charge`, and the
third answers in words. To exercise a new feature, add its tool here and a script to `SCRIPTS`.
"""

import re
from collections.abc import AsyncIterator, Callable
from random import Random
from typing import Any, Final

from callboard.domain.agent import Agent
from callboard.domain.events import Text, Thinking, ToolCall, Usage
from callboard.domain.history import AssistantMessage, UserMessage
from callboard.domain.limits import Limits
from callboard.domain.model import Part, Request
from callboard.harness.context import Context
from callboard.harness.tool import tool
from callboard.testing.scripted import FunctionModel
from callboard.testing.simulator.world import sleep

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
]

# The arguments of a call, from its id. A tool that is not listed gets `{"what": id}`.
ARGUMENTS: Final[dict[str, Callable[[str], dict[str, Any]]]] = {
    "again": lambda _: {},
    "submit_output": lambda call: {"output": len(call)},
}

_SCRIPT: Final = re.compile(r"\b(m\d+):([\w+ ]*)$")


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
    await sleep(100)
    return f"waited for {what}"


async def follow_script(request: Request) -> AsyncIterator[Part]:
    name, script, turn = "m0", "", 0
    for item in reversed(request.messages):
        if isinstance(item, UserMessage) and (found := _SCRIPT.search(item.text)):
            name, script = found.groups()
            break
        turn += isinstance(item, AssistantMessage)
    yield Usage(100, 0, cost_cents=0.25)
    if not turn:
        yield Thinking("hm")
    yield Text(f"{name}.{turn} ")
    if turn < len(turns := script.split()):
        for place, called in enumerate(turns[turn].split("+")):
            call = f"{name}.{turn}.{place}"
            arguments = ARGUMENTS[called](call) if called in ARGUMENTS else {"what": call}
            yield ToolCall(call, called, arguments)
    else:
        yield Text("done")
    yield Usage(100, 10 + turn, cost_cents=1.0)


MODEL: Final = FunctionModel(follow_script)
TOOLS: Final = (look, peek, again, charge, slow)
EFFECTS: Final = tuple(each.spec.name for each in TOOLS if not each.read_only)
AGENTS: Final = (
    Agent(name="plain", model=MODEL, tools=TOOLS, monthly_budget_cents=4),
    Agent(name="plain", workspace="other", model=MODEL, tools=TOOLS),
    Agent(name="watched", model=MODEL, tools=TOOLS, silence_limit_s=60),
    Agent(name="capped", model=MODEL, tools=TOOLS, max_cost_cents=1.5, monthly_budget_cents=2),
    Agent(name="typed", model=MODEL, tools=TOOLS, output=int),
)


def draw_limits(random: Random) -> Limits:
    """Small bounds, so that a short workload reaches them."""
    return Limits(
        steering_queue=random.choice((1, 2, 256)),
        model_retries=random.choice((0, 1, 5)),
        conversation_idle_s=random.choice((0.02, 0.3, 2)),
    )
