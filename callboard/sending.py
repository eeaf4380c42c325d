"""From a person's raw text to what the conversation is asked to do."""

from typing import Literal

from msgspec.structs import replace

from callboard.actors.conversation import Amend, Compact, Send
from callboard.actors.office import CAUSE
from callboard.actors.role import Role
from callboard.domain import todo
from callboard.domain.commands import Command, mentions, parse_command
from callboard.domain.conversation import Draft
from callboard.domain.errand import Errand
from callboard.domain.errors import InvalidInput
from callboard.domain.events import Usage
from callboard.domain.goal import Goal, parse_terms
from callboard.goals import control_goal, describe, latest_goal
from callboard.link import Link
from callboard.run import Answered, Run
from callboard.store.shelf import Shelf


async def send(link: Link, shelf: Shelf, agent: str, draft: Draft) -> Run:
    stage, workspace, text = link.stage, shelf.keys.workspace.name, draft.text
    agents: tuple[str, ...] = (agent,)
    if not draft.plain:
        role = stage.role(workspace, agent)
        command = parse_command(text, role.skills) if "/" in text else None
        if command is not None and role.agent.adapter != "harness":
            _refuse_if_harness_only(role, command)
        if command is not None and not command.skill and command.name in ("goal", "loop"):
            if role.agent.autonomous:
                return await _goal(link, shelf, role, command, draft)
        elif command is not None:
            handled = await _command(link, shelf, role, command, draft)
            if isinstance(handled, Run):
                return handled
            draft = handled
        if "@" in text and (called := mentions(text, stage.peers(shelf.info()))):
            agents, draft = called, replace(draft, mention=True)
            if draft.max_cost_cents is not None:
                draft = replace(draft, max_cost_cents=draft.max_cost_cents / len(agents))
    return await deliver(link, shelf, Send(agents, draft))


async def deliver(link: Link, shelf: Shelf, message: Send) -> Run:
    """Refuse, before anything is stored, a message that one of its agents could not answer."""
    draft = message.draft
    if (cause := CAUSE.get()) is not None and draft.wake.errand is None:
        wake = replace(draft.wake, errand=Errand(link.stage.system.source.new_id(), cause))
        message = replace(message, draft=replace(draft, wake=wake))
    for agent in message.agents:
        role, model = link.stage.cast(shelf.keys.workspace.name, agent)
        capped = draft.max_cost_cents is not None or role.agent.max_cost_cents is not None
        if capped and role.agent.model is None:
            raise InvalidInput(f"A cost cap needs a price, so name the model of {agent!r}.")
        outside = role.agent.adapter != "harness"
        if capped and (outside or isinstance(role.agent.model, str)) and not model.priced:
            raise _needs_price("A cost cap", model.name)
    return Run(link, shelf, await link.deliver(shelf, message, repeatable=draft.key is not None))


async def _command(
    link: Link, shelf: Shelf, role: Role, command: Command, draft: Draft
) -> Run | Draft:
    """The handle of a command that is already dealt with, or the message that it becomes."""
    agent, rest = role.agent.name, command.rest
    if command.skill:
        if (skill := role.skills.get(command.name)) is None:
            known = ", ".join(role.skills) or "none"
            faults = "".join(f" {fault}" for fault in role.skill_faults)
            raise InvalidInput(f"There is no skill {command.name!r:.80}. Skills: {known}.{faults}")
        return replace(
            draft, prompt=f"[Follow the skill {skill.name}.]\n{skill.body}\n\n{rest}".strip()
        )
    if command.name == "plan" and (rest or draft.attachments):
        return replace(draft, mode="plan", prompt=rest or "Make a plan for this.")
    if command.name == "plan":
        info = await link.deliver(shelf, Amend(lambda info: replace(info, mode="plan"), draft))
        return Answered(link, shelf, info, agent, "The mode is now plan.")
    if command.name == "todo":
        change = Amend(lambda info: replace(info, todo=todo.edited(info.todo, rest)), draft)
        info = await link.deliver(shelf, change, repeatable=draft.key is not None)
        return Answered(link, shelf, info, agent, todo.shown(info.todo))
    if rest:
        raise InvalidInput("/compact takes no text after it.")
    link.stage.cast(role.agent.workspace, agent)
    return Run(
        link,
        shelf,
        await link.deliver(shelf, Compact(agent, draft), repeatable=draft.key is not None),
    )


async def _goal(link: Link, shelf: Shelf, role: Role, command: Command, draft: Draft) -> Run:
    agent, word = role.agent.name, command.rest.lower()
    if word in ("", "status"):
        return Answered(link, shelf, shelf.info(), agent, describe(await latest_goal(link, shelf)))
    if word in ("pause", "resume", "cancel", "stop"):
        goal = await control_goal(link, shelf, "cancel" if word == "stop" else word)  # type: ignore[arg-type]
        return Answered(link, shelf, shelf.info(), agent, describe(goal))

    kind: Literal["goal", "loop"] = "goal" if command.name == "goal" else "loop"
    terms = parse_terms(kind, command.rest)
    if draft.max_cost_cents is not None:
        terms = replace(terms, budget_cents=min(terms.budget_cents, draft.max_cost_cents))
    stage = link.stage
    _, model = stage.cast(role.agent.workspace, agent)
    if not model.priced:
        raise _needs_price(f"/{kind}", model.name)
    if not model.cents(Usage(10**6, 10**6)) and terms.max_segments is None:
        raise InvalidInput(f"{model.name} is free, so no budget bounds it. Add --max N.")
    repeated = draft.key is not None and shelf.receipt(draft.key) is not None
    earlier = await latest_goal(link, shelf)
    if earlier is not None and earlier.status in Goal.OPEN and not repeated:
        raise InvalidInput(f"This conversation's goal is {earlier.status}. First /goal cancel.")
    goal = Goal(
        id=stage.system.source.new_id(earlier.id if earlier else None),
        agent=agent,
        terms=terms,
        started_at=stage.now(),
        due_at=stage.now(),
        author=draft.author,
        metadata=draft.metadata,
        owner=draft.owner,
    )
    shelf.put_goal(also := shelf.batch(), goal)
    return await deliver(link, shelf, Send((agent,), goal.segment(draft), also))


def _refuse_if_harness_only(role: Role, command: Command) -> None:
    agent = role.agent
    names = ("compact", "goal", "loop") if agent.autonomous else ("compact",)
    if command.skill or command.name in names:
        shown = f"/skill:{command.name:.80}" if command.skill else f"/{command.name}"
        raise InvalidInput(
            f"{shown} works only on the harness, and {agent.name!r} runs on {agent.adapter}."
        )


def _needs_price(what: str, model: str) -> InvalidInput:
    return InvalidInput(
        f"{what} needs a price, and none is known for {model}. "
        "Give the agent one: price=Price(input=..., output=...), or --price on the command line."
    )
