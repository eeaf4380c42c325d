"""What the read-only modes hand in."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

MAX_FINDINGS: Final = 500

Words = Annotated[str, Meta(min_length=1)]
Severity = Literal["blocker", "major", "minor", "nit"]


class PlanStep(Struct, frozen=True, forbid_unknown_fields=True):
    id: Words
    description: Words
    depends_on: list[str] = []


class TeamRole(Struct, frozen=True, forbid_unknown_fields=True):
    """`name` is that of the agent who takes the role."""

    name: Words
    duty: Words


class ProposedTicket(Struct, frozen=True, forbid_unknown_fields=True):
    id: Words
    title: Words
    role: Words
    description: str = ""
    parent: str | None = None
    depends_on: list[str] = []


def check_graph(what: str, edges: Sequence[tuple[str, Sequence[str]]]) -> None:
    """Raise `ValueError` unless the ids are unique, and what each needs exists and has no cycle."""
    needs: Mapping[str, Sequence[str]] = dict(edges)
    if not edges:
        raise ValueError(f"There must be at least one {what}.")
    if len(needs) < len(edges):
        raise ValueError(f"Each {what} needs an id of its own.")
    for name, others in edges:
        for other in others:
            if other not in needs:
                raise ValueError(f"The {what} {name!r} refers to {other!r}, which does not exist.")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise ValueError(f"These {what}s form a cycle: {' -> '.join(error.args[1])}.") from error


def check_proposal(roles: Sequence[TeamRole], tickets: Sequence[ProposedTicket]) -> None:
    check_graph("role", [(role.name, ()) for role in roles])
    check_graph("ticket", [(each.id, [each.parent] if each.parent else []) for each in tickets])
    # A parent waits for its children, so a child that waits for its parent is a cycle too.
    needs = {ticket.id: list(ticket.depends_on) for ticket in tickets}
    names = {role.name for role in roles}
    for ticket in tickets:
        if ticket.role not in names:
            raise ValueError(f"The ticket {ticket.id!r} has the unknown role {ticket.role!r}.")
        if ticket.parent:
            needs[ticket.parent].append(ticket.id)
    check_graph("ticket", list(needs.items()))
