"""The goal supervisor: after each segment it starts the next, or ends the goal."""

from functools import partial
from typing import Any, Final

from msgspec import Struct

from callboard.actors.conversation import Send
from callboard.actors.conversations import TOUCHED, Deliver
from callboard.actors.reaction import Reaction
from callboard.actors.stage import Stage
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.goal import MAX_BACKOFF_S, Control, Goal, after_segment, checked, controlled
from callboard.domain.published import AgentRunCompleted, DomainEvent
from callboard.store.batch import Batch
from callboard.store.catalog import Catalog, active_goals
from callboard.store.shelf import Shelf
from callboard.supervision import Ask, Promise, Timer

RETRY_S: Final = 1.0


class ControlGoal(Ask[Goal], frozen=True):
    shelf: Shelf
    goal_id: str
    control: Control


class Due(Struct, frozen=True):
    """It is time for the goal's next segment, if it has ended this many."""

    shelf: Shelf
    goal_id: str
    segments: int


class Rescan(Struct, frozen=True):
    """More conversations are being recovered."""


class GoalSupervisor(Reaction):
    """Owns each goal once its first segment is stored.

    A segment is sent with a key made from its number, so sending it again, as a restart does for
    every active goal, starts nothing twice.
    """

    name = "goals"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._unstored: dict[str, Goal] = {}
        self._timers: dict[str, Timer] = {}

    async def started(self) -> None:
        await super().started()
        self._rescan()

    def receive(self, message: Any) -> object:
        match message:
            case ControlGoal(shelf, goal_id, control):
                return self._control(shelf, goal_id, control)
            case Due():
                self._start_segment(message)
            case Rescan():
                self._rescan()
            case _:
                super().receive(message)
        return None

    def wants(self, event: DomainEvent) -> bool:
        return type(event) is AgentRunCompleted and bool(event.goal_id) and event.concludes

    def react(self, events: list[DomainEvent], batch: Batch) -> None:
        for event in events:
            assert isinstance(event, AgentRunCompleted) and event.goal_id
            shelf = Catalog(self.stage.store, event.workspace).shelf(event.conversation_id)
            if (goal := self._goal(shelf, event.goal_id)) is not None:
                last = shelf.run(event.run_id)
                self._put(batch, shelf, after_segment(goal, last, self.stage.now()))

    def submit(self, batch: Batch) -> Promise[None]:
        stored = super().submit(batch)
        if self._unstored:
            stored.on_settled(partial(self._forget, dict(self._unstored)))
        return stored

    def _forget(self, stored: dict[str, Goal], _: object) -> None:
        self._unstored = {
            k: goal for k, goal in self._unstored.items() if stored.get(k) is not goal
        }

    def _goal(self, shelf: Shelf, goal_id: str) -> Goal | None:
        return (self._unstored.get(goal_id) or shelf.goal(goal_id)) if shelf.exists() else None

    def _put(self, batch: Batch, shelf: Shelf, goal: Goal) -> None:
        shelf.put_goal(batch, goal)
        self._unstored[goal.id] = goal
        self._schedule(shelf, goal)

    def _schedule(self, shelf: Shelf, goal: Goal, delay_s: float | None = None) -> None:
        if (timer := self._timers.pop(goal.id, None)) is not None:
            timer.cancel()
        if goal.status == "active" and self.stage.recovers(shelf.id):
            if delay_s is None:
                delay_s = min((goal.due_at - self.stage.now()).total_seconds(), MAX_BACKOFF_S)
            self._timers[goal.id] = self.after(delay_s, Due(shelf, goal.id, goal.segments))

    def _rescan(self) -> None:
        for shelf, goal_id in active_goals(self.stage.store):
            if goal_id not in self._timers and (goal := self._goal(shelf, goal_id)) is not None:
                self._schedule(shelf, goal)
        if self.stage.touched is not None:
            self.upon(self.stage.store.bells.next_ring(TOUCHED), Rescan())

    def _control(self, shelf: Shelf, goal_id: str, control: Control) -> Promise[Goal]:
        if (goal := self._goal(shelf, goal_id)) is None:
            return Promise.rejected(NotFound("The conversation is deleted."))
        try:
            goal = controlled(goal, control, self.stage.now())
        except InvalidInput as error:
            return Promise.rejected(error)
        self._put(batch := shelf.batch(), shelf, goal)
        return self.submit(batch).giving(goal)

    def _start_segment(self, due: Due) -> None:
        shelf, goal = due.shelf, self._goal(due.shelf, due.goal_id)
        if goal is None or goal.status != "active" or goal.segments != due.segments:
            return
        self._timers.pop(goal.id, None)
        draft = goal.segment()
        assert draft.key is not None
        if not goal.segments or shelf.receipt(draft.key) is not None or self.stage.closing:
            return  # That segment has been started, and its end will be heard.
        if (bounded := checked(goal, self.stage.now())) is not goal:
            self._put(batch := shelf.batch(), shelf, bounded)
            self.submit(batch)
            return
        # If the agent is busy or an actor crashes, there is no receipt when this comes round again.
        self._schedule(shelf, goal, RETRY_S)
        self.stage.conversations.call(Deliver(shelf, Send((goal.agent,), draft)))
