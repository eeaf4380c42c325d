"""Moving a pipeline run along, and the reactions that hear its steps end and count its cost."""

from typing import Any

from msgspec.structs import replace

from callboard.actors import tickets
from callboard.actors.calling_off import call_off
from callboard.actors.change import Change, WorkReaction
from callboard.domain import pipeline as rules
from callboard.domain.conversation import Wake
from callboard.domain.cost import to_cents
from callboard.domain.errand import Cause, Errand
from callboard.domain.errors import NotFound
from callboard.domain.pipeline import PipelineRecord, PipelineRun, Plan, StepRun, StoredStep
from callboard.domain.published import (
    AgentRunCompleted,
    DomainEvent,
    PipelineFinished,
    TicketFinished,
)
from callboard.domain.summons import Seat
from callboard.domain.text import clip
from callboard.store.board import ANY, PIPELINE_RUNS, PLAN, STEPS_DUE, TICKETS

ERROR_CHARS = 1_000


class Flow:
    """One pipeline run, within one change. `advance` stores it."""

    def __init__(self, change: Change, record: PipelineRecord, plan: Plan) -> None:
        self.change = change
        self.record = record
        self.plan = plan
        self.id = record.run.id
        self.states = record.run.steps
        self.steps = {step.id: step for step in plan.pipeline.steps}

    @classmethod
    def start(
        cls,
        change: Change,
        run_id: str,
        plan: Plan,
        given: Any,
        cause: Cause,
        event_seq: int | None = None,
    ) -> str:
        info = plan.pipeline
        run = PipelineRun(
            id=run_id,
            pipeline=info.name,
            steps={step.id: StepRun(ticket_id=step.ticket_id) for step in info.steps},
            event_seq=event_seq,
            started_at=change.now,
        )
        change.batch.put(change.plan_key(run_id), plan)
        change.batch.put(change.input_key(run_id), given)
        cause = replace(cause, pipelines=(*cause.pipelines, info.name))
        cls(change, PipelineRecord(run, cause), plan).advance()
        return run_id

    @classmethod
    def running(cls, change: Change, run_id: str | None) -> "Flow | None":
        record = change.get(PIPELINE_RUNS, run_id or "")
        if record is None or record.run.status != "running":
            return None
        plan = change.read(change.plan_key(record.run.id), PLAN)
        return None if plan is None else cls(change, record, plan)

    def given(self) -> Any:
        return self.change.read(self.change.input_key(self.id), ANY)

    def outputs(self, step: StoredStep) -> dict[str, Any]:
        change = self.change
        return {name: change.read(change.output_key(self.id, name), ANY) for name in step.needs}

    def advance(self) -> None:
        """Start each step whose needs are met, and skip each whose needs never will be."""
        moved = True
        while moved:
            moved = False
            for name, step in self.steps.items():
                if self.states[name].status != "pending":
                    continue
                needs = [self.states[each].status for each in step.needs]
                if any(each in ("failed", "skipped", "cancelled") for each in needs):
                    self._give_up(step, status="skipped")
                elif all(each == "completed" for each in needs):
                    self.attempt(step)
                moved |= self.states[name].status not in ("pending", "running")
        record, status = self.record, rules.outcome(self.states)
        if status != "running":
            delivered = all(state.delivered for state in self.states.values())
            ended_at = self.change.now
            record.run = replace(record.run, status=status, delivered=delivered, ended_at=ended_at)
            self.change.publish(
                PipelineFinished,
                agent="",
                cause=record.cause,
                pipeline=record.run.pipeline,
                pipeline_run_id=self.id,
                status=status,
                delivered=delivered,
            )
        self.change.put(PIPELINE_RUNS, self.id, record)

    def attempt(self, step: StoredStep) -> None:
        change = self.change
        self._disarm(step)
        if (error := rules.overspent(self.plan, self.record.run)) is not None:
            self._give_up(step, status="failed", error=error)
            return
        self.set(step, status="running", attempts=self.states[step.id].attempts + 1)
        if step.ticket_id is not None:
            if (ticket := change.get(TICKETS, step.ticket_id)) is not None:
                tickets.release(change, ticket, rules.handed_on(None, self.outputs(step)))
            self.follow_ticket(step)
        elif step.agent is not None:
            if (lack := change.stage.lack(change.workspace, step.agent)) is not None:
                self.set(step, error=clip(f"Its run had to wait. {lack}", ERROR_CHARS))
            mode = None if step.mode == "chat" else step.mode
            errand = Errand(change.new_id(), self.record.cause, mode, step.id)
            text = f"{step.prompt}\n\n{rules.handed_on(self.given(), self.outputs(step))}".strip()
            wake = Wake("pipelineStep", pipeline_run_id=self.id, errand=errand)
            self.record.errands[step.id] = change.summon(
                self._seat(step), text, wake, self.plan.setting
            )
        else:
            self._arm(step, 0)

    def follow_ticket(self, step: StoredStep) -> None:
        """End the step if its ticket has ended."""
        if (record := self.change.get(TICKETS, step.ticket_id or "")) is None:
            self.set(step, status="cancelled")
        elif record.ticket.finished:
            ticket = self.change.ticket(record)
            self.set(step, status=ticket.status, run_id=ticket.run_id)
            if ticket.status == "completed":
                self.complete(step, ticket.summary, ticket.delivered)
            elif ticket.status == "failed":
                self.fail(step, ticket.summary)

    def complete(self, step: StoredStep, output: Any, delivered: bool = True) -> None:
        self._disarm(step)
        self.change.batch.put(self.change.output_key(self.id, step.id), output)
        self.set(step, status="completed", delivered=delivered, error=None)

    def fail(self, step: StoredStep, error: str) -> None:
        self._disarm(step)
        self.set(step, error=clip(error, ERROR_CHARS))
        if (attempts := self.states[step.id].attempts) > step.retries:
            self.set(step, status="failed")
        else:
            self._arm(step, rules.retry_delay_s(step, attempts))
            self.record.resting.append(step.id)

    def cancel(self) -> None:
        """What its steps set going may outlast a run that has ended, so that is ended too."""
        change, record = self.change, self.record
        change.stage.touch(record.cause)
        record.called_off = True
        handed_out = (step.ticket_id for step in self.steps.values() if step.ticket_id)
        for ticket_id in (*record.tickets, *handed_out):
            tickets.cancel(change, ticket_id, record.cause, quietly=True)
        for conversation in self.conversations():
            call_off(change, conversation, record.cause)
        if record.run.status != "running":
            change.put(PIPELINE_RUNS, self.id, record)
            return
        for name, step in self.steps.items():
            if self.states[name].status in ("pending", "running"):
                self._disarm(step)
                if (errand_id := self.record.errands.pop(name, None)) is not None:
                    self.change.dismiss(self._seat(step), (errand_id,), self.record.cause)
                self.set(step, status="cancelled")
        self.advance()

    def set(self, step: StoredStep, **fields: Any) -> None:
        self.states[step.id] = replace(self.states[step.id], **fields)

    def conversations(self) -> list[str]:
        seats = (self._seat(step) for step in self.steps.values() if step.agent is not None)
        return list(dict.fromkeys(seat.conversation for seat in seats))

    def _give_up(self, step: StoredStep, **fields: Any) -> None:
        self.set(step, **fields)
        if step.ticket_id is not None:
            tickets.cancel(self.change, step.ticket_id, self.record.cause)

    def _seat(self, step: StoredStep) -> Seat:
        return Seat(f"pipeline:{self.id}:{step.conversation or step.id}", step.agent or "")

    def _arm(self, step: StoredStep, delay_s: float) -> None:
        # What is due at once must stay so if the clock is set back.
        at = self.record.due[step.id] = self.change.now.timestamp() + delay_s if delay_s else 0
        self.change.set_alarm(STEPS_DUE, at, self.id, step.id)

    def _disarm(self, step: StoredStep) -> None:
        if step.id in self.record.resting:
            self.record.resting.remove(step.id)
        if (at := self.record.due.pop(step.id, None)) is not None:
            self.change.clear_alarm(STEPS_DUE, at, self.id, step.id)


class PipelineKeeper(WorkReaction):
    """Rolls up the cost of every run of a pipeline, and resumes the step that waited for one.

    One actor does both, so that no step starts, and no run ends, on a total that is behind.
    """

    name = "pipelines"

    def wants(self, event: DomainEvent) -> bool:
        return isinstance(event, AgentRunCompleted | TicketFinished) and bool(event.pipeline_run_id)

    def hear(self, change: Change, event: AgentRunCompleted | TicketFinished) -> None:
        if isinstance(event, AgentRunCompleted):
            _roll_up(change, event)
        if (flow := Flow.running(change, event.pipeline_run_id)) is None:
            return
        for name, step in flow.steps.items():
            if flow.states[name].status != "running":
                continue
            if isinstance(event, TicketFinished):
                if step.ticket_id != event.ticket_id:
                    continue
                flow.follow_ticket(step)
            elif (
                event.concludes
                and event.errand
                and flow.record.errands.get(name) == event.errand.id
            ):
                _resume(flow, step, event)
            else:
                continue
            flow.advance()
            return


def _roll_up(change: Change, event: AgentRunCompleted) -> None:
    record = change.get(PIPELINE_RUNS, event.pipeline_run_id or "")
    step = event.errand.step if event.errand else None
    if record is None or step is None or not event.own_nanocents:
        return
    spent, states = record.nanocents, record.run.steps
    spent[step] = spent.get(step, 0) + event.own_nanocents
    states[step] = replace(states[step], cost_cents=to_cents(spent[step]))
    record.run = replace(record.run, cost_cents=to_cents(sum(spent.values())))
    change.put(PIPELINE_RUNS, record.run.id, record)


def _resume(flow: Flow, step: StoredStep, event: AgentRunCompleted) -> None:
    del flow.record.errands[step.id]
    flow.set(step, run_id=event.run_id)
    try:
        log = flow.change.catalog.shelf(event.conversation_id).run(event.run_id).log
    except NotFound:
        flow.set(step, status="cancelled", error="Its conversation was deleted.")
        return
    if log.stop_reason == "stopped":
        flow.set(step, status="cancelled", error=log.summary)
    elif log.status == "error":
        flow.fail(step, log.summary)
    else:
        flow.complete(step, log.summary if log.output is None else log.output, log.delivered)
