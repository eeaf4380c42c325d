"""Orchestrations: recording a proposal, turning it into work, and seeing that work end."""

from collections.abc import Mapping
from graphlib import TopologicalSorter

from msgspec.structs import replace

from callboard.actors import tickets
from callboard.actors.change import Change, WorkReaction, inherited
from callboard.actors.pipelines import Flow
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import MAX_NAME_CHARS, check_range
from callboard.domain.orchestration import Orchestration, Proposal
from callboard.domain.pipeline import MAX_STEPS, PipelineInfo, Plan, StoredStep
from callboard.domain.published import (
    AgentRunCompleted,
    DomainEvent,
    OrchestrationFinished,
    PipelineFinished,
)
from callboard.harness.builtin import propose_orchestration
from callboard.store import rows
from callboard.store.board import ORCHESTRATIONS, PLAN

PIPELINE = "orchestration"


class Orchestrations(WorkReaction):
    """Hears a run deliver a proposal, and the pipeline of an approved one end."""

    name = "orchestrations"

    def wants(self, event: DomainEvent) -> bool:
        if type(event) is AgentRunCompleted:
            return event.mode == "orchestrate" and event.concludes and event.delivered
        return type(event) is PipelineFinished and event.pipeline == PIPELINE

    def hear(self, change: Change, event: AgentRunCompleted | PipelineFinished) -> None:
        if isinstance(event, AgentRunCompleted):
            _record(change, event)
            return
        found_id = change.read(change.orchestration_key(event.pipeline_run_id), rows.TEXT)
        if (found := change.get(ORCHESTRATIONS, found_id or "")) is not None:
            ended = replace(
                found, status=event.status, delivered=event.delivered, ended_at=event.at
            )
            change.put(ORCHESTRATIONS, ended.id, ended)
            change.publish(
                OrchestrationFinished,
                agent=ended.agent,
                cause=event.cause,
                orchestration_id=ended.id,
                status=event.status,
                delivered=event.delivered,
            )


def _record(change: Change, event: AgentRunCompleted) -> None:
    shelf = change.catalog.shelf(event.conversation_id)
    if shelf.exists() and (log := shelf.run(event.run_id).log).output is not None:
        proposed = Orchestration(
            id=log.id,
            conversation=log.conversation,
            agent=log.agent,
            proposal=Proposal(**propose_orchestration.understood(log.output)),
            proposed_at=event.at,
        )
        change.put(ORCHESTRATIONS, log.id, proposed, shelf)


def reject(change: Change, orchestration_id: str, by: str | None) -> Orchestration:
    found = change.need(ORCHESTRATIONS, orchestration_id)
    if found.status == "proposed":
        found = replace(found, status="rejected", decided_by=by, ended_at=change.now)
        change.put(ORCHESTRATIONS, found.id, found)
    elif found.status != "rejected":
        raise InvalidInput("That proposal has been approved. Cancel its pipeline run to stop it.")
    return found


def approve(
    change: Change, orchestration_id: str, cast: Mapping[str, str], by: str | None
) -> Orchestration:
    """Its tickets and the pipeline that hands them out are stored together."""
    found = change.need(ORCHESTRATIONS, orchestration_id)
    if found.status == "rejected":
        raise InvalidInput("That proposal has been rejected.")
    if found.status != "proposed":
        plan = change.read(change.plan_key(found.pipeline_run_id or ""), PLAN)
        if plan is not None and plan.cast and not cast.items() <= plan.cast.items():
            shown = ", ".join(f"{role}={agent}" for role, agent in plan.cast.items())
            raise InvalidInput(f"That proposal has been approved with another cast: {shown}.")
        return found
    shelf = change.owner(ORCHESTRATIONS, found.id)
    assert shelf is not None
    proposal, agents = found.proposal, _cast(change, found.proposal, cast)
    check_range("The number of tickets", len(proposal.tickets), 1, MAX_STEPS)
    asked = shelf.message(shelf.run(found.id).message_seq)
    setting = inherited(shelf, asked.metadata if asked else {})
    cause, run_id = change.begin(), change.new_id()
    duties = {role.name: role.duty for role in proposal.roles}
    proposed = {each.id: each for each in proposal.tickets}
    parents = {each.id: [each.parent] if each.parent else [] for each in proposal.tickets}
    ids: dict[str, str] = {}
    for each in map(proposed.__getitem__, TopologicalSorter(parents).static_order()):
        context = f"The team's goal: {proposal.goal}\nYour duty in it: {duties[each.role]}"
        ids[each.id] = tickets.create(
            change,
            each.title.strip()[:MAX_NAME_CHARS] or each.id,
            f"{each.description}\n\n{context}".strip(),
            cause,
            setting,
            parent_id=ids.get(each.parent or ""),
            step=each.id,
            assignee=agents[each.role],
            pipeline_run_id=run_id,
        ).ticket.id
    steps = tuple(
        StoredStep(id=name, needs=proposed[name].depends_on, ticket_id=ticket_id)
        for name, ticket_id in ids.items()
    )
    plan = Plan(PipelineInfo(PIPELINE, steps, budget_cents=proposal.budget_cents), setting, agents)
    Flow.start(change, run_id, plan, None, cause)
    change.batch.put(change.orchestration_key(run_id), found.id)
    found = replace(found, status="running", decided_by=by, tickets=ids, pipeline_run_id=run_id)
    change.put(ORCHESTRATIONS, found.id, found)
    return found


def _cast(change: Change, proposal: Proposal, cast: Mapping[str, str]) -> dict[str, str]:
    agents = {role.name: cast.get(role.name, role.name) for role in proposal.roles}
    for role in cast:
        if role not in agents:
            raise InvalidInput(f"The proposal has no role {role!r}. It has {', '.join(agents)}.")
    known = change.stage.roster.duties(change.store, change.workspace)
    for each in proposal.tickets:
        if agents[each.role] not in known:
            raise NotFound(
                f"There is no agent {agents[each.role]!r} to take the role {each.role!r}. "
                f"Cast it as one of: {', '.join(known)}."
            )
    return agents
