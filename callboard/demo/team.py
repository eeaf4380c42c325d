"""The agents of `callboard demo --web`. Their words, costs and two of their tools are made up.

The file tools, the guardrails and everything that the runtime does about it are real.
"""

import re
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import Any, Final

import anyio

from callboard.domain.agent import Agent
from callboard.domain.events import Text, Thinking, ToolCall, Usage
from callboard.domain.history import AssistantMessage, UserMessage
from callboard.domain.limits import Limits
from callboard.domain.model import ModelError, Part, Request
from callboard.domain.pipeline import Pipeline, Step, StepContext
from callboard.harness.coding.files import apply_patch, edit, write
from callboard.harness.context import Context
from callboard.harness.tool import tool
from callboard.testing import FunctionModel

Turns = Sequence[Sequence[Text | Thinking | ToolCall]]

WORD_S: Final = 0.06
SUITE_S: Final = 1.5
FIX: Final = "Checkout totals are a cent off for some carts. Find out why, and open a pull request."
STEER: Final = "Keep the change small: we release today."
AUDIT: Final = "Audit our dependencies before the release."
PLAN: Final = "Plan the move to the new payments API."
LAUNCH: Final = "Get gift cards ready to launch."
OUTAGE: Final = "Summarise last night's alerts."
OUTAGE_CALLS: Final = (
    Limits().model_retries + 1
)  # Enough to end a run, so that another recovers it.

_CODE: Final = """\
def total(cart, tax_rate):
    subtotal = sum(item.price for item in cart)
    return int(subtotal * (1 + tax_rate))
"""
_PATCH: Final = """\
*** Begin Patch
*** Add File: NOTES.md
+# Notes
+
+- Done, with a test.
*** End Patch
"""


@tool(read_only=True)
async def run_tests(path: str, context: Context) -> str:
    """Pretend to run some tests."""
    for suite in ("cart", "tax", "refunds"):
        context.report(f"{path}/test_{suite}.py ....\n")
        await anyio.sleep(SUITE_S)
    return "12 passed"


@tool(effects=["prCreate"])
async def open_pull_request(title: str) -> str:
    """Pretend to open a pull request."""
    return f"Opened: {title}"


def _call(name: str, /, **arguments: Any) -> ToolCall:
    return ToolCall("", name, arguments)


_SCRIPTS: Final[dict[str, Turns]] = {
    FIX: [
        [
            Text("I'll start from a small copy of the code that adds up a cart."),
            _call("write", path="totals.py", content=_CODE),
        ],
        [
            Thinking("int() cuts the fraction off, so 1099.9 cents becomes 1099. It should round."),
            Text("Found it: `int()` **truncates** the taxed total instead of rounding it."),
            _call(
                "edit",
                path="totals.py",
                old=_CODE.partition("\n")[2],
                new=_CODE.partition("\n")[2].replace("int(", "round("),
            ),
        ],
        [_call("run_tests", path="tests/checkout")],
        [
            Text("The tests pass, and the change is one line."),
            _call("open_pull_request", title="Round checkout totals"),
        ],
        [Text("That is all from me: the fix is in `totals.py`.")],
    ],
    AUDIT: [
        [
            Text("I'll split this between two subagents."),
            _call("task", prompt="Check the licences of the Python packages."),
            _call("task", prompt="Check the JavaScript packages for known flaws."),
        ],
        [Text("Both checks are back, and nothing blocks the release.")],
    ],
    # It never calls `submit_plan`, so its run is completed but empty.
    PLAN: [[Text("I have a good plan in mind.")], [Text("The plan is ready, as I said.")]],
    LAUNCH: [
        [
            _call(
                "propose_orchestration",
                goal="Launch gift cards",
                roles=[{"name": "backend", "duty": "The API"}, {"name": "writer", "duty": "Docs"}],
                tickets=[
                    {"id": "api", "title": "Add the gift card API", "role": "backend"},
                    {"id": "docs", "title": "Document gift cards", "role": "writer"},
                ],
                budget_cents=200,
            )
        ],
        [Text("I have proposed two tickets. They start when you approve.")],
    ],
    OUTAGE: [[Text("There were three alerts, all from one slow disk. It has been replaced.")]],
}
_CHORE: Final[Turns] = [
    [
        Thinking("The tests will show where things stand before I say anything."),
        Text("I am scripted, so I do the same whatever I am asked. First, the tests."),
        _call("run_tests", path="tests"),
    ],
    [Text("They pass. That is my part done.")],
]
_NOTED_CHORE: Final[Turns] = [
    _CHORE[0],
    [Text("I'll leave a note of it."), _call("apply_patch", patch=_PATCH)],
    _CHORE[1],
]
_REVIEW: Final[Turns] = [
    [_call("add_finding", summary="A comment is stale.", severity="nit")],
    [Text("Good enough to merge.")],
]


def _turns(request: Request) -> Turns:
    if any(each.name == "add_finding" for each in request.tools):
        return _REVIEW
    if sum(isinstance(item, AssistantMessage) for item in request.messages) > request.turn:
        return _CHORE  # Only a conversation's first run has a script of its own.
    asked = "\n".join(item.text for item in request.messages if isinstance(item, UserMessage))
    usual = _NOTED_CHORE if request.agent == "writer" else _CHORE
    return next((turns for task, turns in _SCRIPTS.items() if task in asked), usual)


def agents() -> list[Agent]:
    calls: Counter[str] = Counter()

    async def scripted(request: Request) -> AsyncIterator[Part]:
        calls[request.agent] += 1
        if request.agent == "oncall" and calls["oncall"] <= OUTAGE_CALLS:
            yield Text("There were thr")
            raise ModelError("The scripted provider is overloaded.")
        turns = _turns(request)
        for part in turns[min(request.turn, len(turns) - 1)]:
            if isinstance(part, ToolCall):
                yield part
                continue
            for word in re.findall(r"\S+\s*", part.text):
                await anyio.sleep(WORD_S)
                yield type(part)(word)
        tokens = 1_800 * len(request.messages)
        yield Usage(input_tokens=tokens, output_tokens=120, cost_cents=2 + tokens / 2_000)

    budgets = {"lead": 100, "backend": 200, "writer": 20, "reviewer": 120, "oncall": 60}
    return [
        Agent(
            name=name,
            model=FunctionModel(scripted),
            tools=[write, edit, apply_patch, run_tests, open_pull_request],
            monthly_budget_cents=cents,
            checker="reviewer" if name == "writer" else None,
        )
        for name, cents in budgets.items()
    ]


def _tag(step: StepContext) -> str:
    return f"Tagged after {', '.join(step.outputs)}."


RELEASE: Final = Pipeline(
    name="release",
    steps=[
        Step(id="build", agent="backend", prompt="Build the release."),
        Step(id="notes", agent="writer", prompt="Write the release notes.", needs=["build"]),
        Step(id="review", agent="reviewer", prompt="Review the build.", needs=["build"]),
        Step(id="tag", function=_tag, needs=["notes", "review"]),
    ],
)
