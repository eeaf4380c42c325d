"""Looking at a conversation's goal, and pausing, resuming or cancelling it."""

from callboard.actors.conversation import Recover, StopRuns
from callboard.actors.goals import ControlGoal, GoalSupervisor
from callboard.domain.errors import NotFound
from callboard.domain.goal import Control, Goal
from callboard.domain.text import counted
from callboard.link import Link
from callboard.store.shelf import Shelf


async def latest_goal(link: Link, shelf: Shelf) -> Goal | None:
    """With every segment that has closed so far counted."""
    await GoalSupervisor.caught_up(link.stage.store)
    return shelf.latest_goal()


async def control_goal(link: Link, shelf: Shelf, control: Control) -> Goal:
    if (goal := await latest_goal(link, shelf)) is None:
        raise NotFound("This conversation has no goal.")
    goal_id = goal.id
    await link.deliver(shelf, Recover())
    await link.ask(ControlGoal(shelf, goal_id, control), link.stage.reactions[GoalSupervisor.name])
    if control != "resume":
        await link.deliver(
            shelf, StopRuns(lambda run: run.log.goal_id == goal_id and not run.depth)
        )
    return await latest_goal(link, shelf) or goal


def describe(goal: Goal | None) -> str:
    if goal is None:
        return "This conversation has no goal."
    terms, segments = goal.terms, counted(goal.segments, "segment")
    return (
        f"The {terms.kind} is {goal.status}, after {segments} and "
        f"{goal.spent_cents:.2f} of {terms.budget_cents:g} cents. {goal.reason}\n{terms.text}"
    )
