"""The tools that the runtime itself gives a run.

All but `complete_goal` with a check are safe to rerun after a crash, and so count as read-only.
No description names another tool, since a run may lack it.
"""

from collections.abc import Callable
from typing import Annotated, Any, Final

from msgspec import Meta

from callboard.domain import deliverables
from callboard.domain.action import Action
from callboard.domain.deliverables import PlanStep, ProposedTicket, Severity, TeamRole, Words
from callboard.domain.errors import InvalidInput, Overloaded
from callboard.domain.text import clip
from callboard.harness.context import Context
from callboard.harness.memory import MAX_FACT_CHARS, shown
from callboard.harness.tool import MAX_RESULT_CHARS, Tool, ToolError, tool

OUTPUT_TOOL: Final = "submit_output"
GOAL_TOOL: Final = "complete_goal"
VERIFY_TIMEOUT_S: Final = 1800


@tool(read_only=True)
async def get_messages(
    context: Context,
    query: str = "",
    before: Annotated[int, Meta(ge=1, le=2**47)] | None = None,
    limit: Annotated[int, Meta(ge=1, le=100)] = 20,
) -> str:
    """Get this conversation's messages, including those too old to be shown to you.

    Args:
        query: What to look for. Without it, you get the latest messages.
        before: Only messages with a lower number than this.
        limit: How many messages at most.
    """
    memory = context.host.memory
    found = await memory.search(query, before, limit) if query else memory.page(before, limit)
    room = (MAX_RESULT_CHARS - 5_000) // max(len(found), 1)
    return "\n\n".join(shown(message, room) for message in found) or "No messages."


@tool(read_only=True)
async def remember(
    fact: Annotated[str, Meta(min_length=1, max_length=MAX_FACT_CHARS)], context: Context
) -> str:
    """Keep one fact, in a sentence that stands alone. You are shown it when it matters again."""
    try:
        await context.host.memory.remember(fact)
    except Overloaded as error:
        raise ToolError(str(error)) from error
    return "Remembered."


@tool(read_only=True)
async def use_skill(name: str, context: Context, file: str | None = None) -> str:
    """Get a skill's instructions, or one of the files that they refer to.

    Args:
        file: A path relative to the skill's folder.
    """
    from callboard.harness.skills import read_skill_file

    skills = context.host.skills
    if name not in skills:
        raise ToolError(f"There is no skill {name!r:.80}. Skills: {', '.join(skills)}.")
    if file is None:
        return skills[name].body
    try:
        return await context.host.in_thread(lambda: read_skill_file(skills[name], file))
    except InvalidInput as error:
        raise ToolError(str(error)) from error


@tool(read_only=True, timeout_s=None)
async def task(prompt: Words, context: Context) -> str:
    """Have a subagent do a piece of work, and get its reply. Calls in one turn run in parallel.

    Args:
        prompt: All that it needs to know. It has your tools and files, but not this conversation.
    """
    log = await context.host.delegate(context.call_id, prompt)
    if not log.delivered:
        raise ToolError(f"The subagent did not finish. {log.summary}")
    return log.summary


@tool(read_only=True)
async def submit_plan(goal: Words, steps: list[PlanStep]) -> str:
    """Hand in the plan. A step's `depends_on` lists the ids of the steps that must come first."""
    _refuse(lambda: deliverables.check_graph("step", [(s.id, s.depends_on) for s in steps]))
    return "The plan is handed in."


@tool(read_only=True)
async def add_finding(
    summary: Words,
    severity: Severity = "major",
    path: str | None = None,
    line: int | None = None,
    detail: str = "",
) -> str:
    """Report one fault, and where it is."""
    return "Noted."


@tool(read_only=True)
async def propose_orchestration(
    goal: Words,
    roles: list[TeamRole],
    tickets: list[ProposedTicket],
    budget_cents: Annotated[float, Meta(ge=0, le=1e9)],
) -> str:
    """Propose a team, its tickets and its budget, for a person to approve.

    Args:
        tickets: Each names its role. `parent` and `depends_on` hold ids of other tickets.
    """
    _refuse(lambda: deliverables.check_proposal(roles, tickets))
    return "The proposal is handed in, and waits for a person."


MODE_TOOLS: Final[dict[str, Tool[..., Any]]] = {
    each.spec.name: each for each in (submit_plan, add_finding, propose_orchestration)
}
NAMES: Final = frozenset(
    {*MODE_TOOLS, OUTPUT_TOOL, GOAL_TOOL, "get_messages", "remember", "task", "use_skill"}
)


def submit_output(kind: Any) -> Tool[..., Any]:
    async def submit(output: Any) -> str:
        """Hand in your final answer. This ends your work."""
        return "Accepted."

    submit.__annotations__["output"] = kind
    return Tool(submit, name=OUTPUT_TOOL, read_only=True)


def complete_goal(verify: str | None) -> Tool[..., Any]:
    async def complete(context: Context, summary: str = "") -> str:
        """Declare that the goal is fully met, which ends the work on it."""
        if verify is not None:
            check = await context.host.workplace.shell(verify, timeout_s=VERIFY_TIMEOUT_S)
            if check.exit_code != 0:
                how = "timed out" if check.timed_out else f"exited with {check.exit_code}"
                raise ToolError(f"Not accepted: `{verify}` {how}.\n{clip(check.output, 10_000)}")
        return "The goal is complete. End with your reply."

    if verify is None:
        return Tool(complete, name=GOAL_TOOL, read_only=True)
    action = Action(frozenset({"processSpawn"}), verify)
    return Tool(complete, name=GOAL_TOOL, timeout_s=None, action=lambda _: action)


def _refuse(check: Callable[[], None]) -> None:
    try:
        check()
    except ValueError as error:
        raise ToolError(str(error)) from error
