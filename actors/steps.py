"""The step runner: it calls Python steps, and tries failed steps again when their time comes."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, Final

from anyio import CancelScope

from callboard.actors.alarm import Alarm, Due, due_after
from callboard.actors.calling import call_out
from callboard.actors.change import Change
from callboard.actors.office import CAUSE, LOG
from callboard.actors.pipelines import Flow
from callboard.actors.promises import all_of
from callboard.actors.run import WindDown
from callboard.actors.stage import Stage
from callboard.domain.errors import InvalidInput
from callboard.domain.pipeline import MAX_RETRY_DELAY_S, StepContext, checked_value
from callboard.store.board import DUE, STEPS_DUE
from callboard.supervision import Promise

CALLS_AT_ONCE: Final = 64


class StepRunner(Alarm):
    """A step stays due until its result is stored, so a restart calls it again."""

    name = "steps"
    index = STEPS_DUE

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._calls: dict[Due, tuple[CancelScope, Promise[None]]] = {}
        self._undeclared: set[Due] = set()

    def receive(self, message: Any) -> object:
        if isinstance(message, WindDown):
            return all_of([ended for _, ended in self._calls.values()])
        return super().receive(message)

    def ring(self, due: Iterator[Due]) -> None:
        for each, (scope, ended) in list(self._calls.items()):
            if Change(self.stage, each.workspace).read(each.key, DUE) is None:
                scope.cancel()  # Its pipeline run was cancelled.
                ended.resolve(None)
                del self._calls[each]
        # No retry rests this long, so those that seem to were stored before the clock was set back.
        too_late = due_after(self.stage, self.index, self.system.source.now() + MAX_RETRY_DELAY_S)
        for each in chain(due, too_late):
            if len(self._calls) >= CALLS_AT_ONCE:
                return
            if each not in self._calls:
                self._begin(each)

    def _begin(self, due: Due) -> None:
        change = Change(self.stage, due.workspace)
        if change.read(due.key, DUE) is None:
            return
        if (flow := Flow.running(change, due.row_id)) is None:
            change.batch.delete(due.key)
            change.submit()
        elif due.workspace in self.stage.office.erasing or not self.stage.recovers(
            flow.record.cause.root
        ):
            return
        elif due.step in flow.record.resting:
            flow.attempt(flow.steps[due.step])
            flow.advance()
            change.submit()
        elif can_run(self.stage, due):
            self._calls[due] = self.start_task(partial(self._call, due, flow)), Promise()
        elif due not in self._undeclared:
            self._undeclared.add(due)
            LOG.warning(
                "The pipeline run %s waits for an open that declares %r with the Python step %r.",
                flow.id,
                flow.record.run.pipeline,
                due.step,
            )

    async def _call(self, due: Due, flow: Flow) -> None:
        stage, step, name = self.stage, flow.steps[due.step], flow.record.run.pipeline
        await stage.store.settled()  # What led to the call must not be lost after it.
        context = StepContext(
            due.workspace,
            name,
            flow.id,
            step.id,
            flow.states[step.id].attempts - 1,
            f"{flow.id}:{step.id}",
            flow.given(),
            flow.outputs(step),
            stage.deps,
        )
        function = stage.office.functions[due.workspace, name, step.id]
        token = CAUSE.set(flow.record.cause)
        try:
            output, error = await call_out(stage, function, context, step.timeout_s)
        finally:
            CAUSE.reset(token)
        if (call := self._calls.pop(due, None)) is not None:
            self._store(due, output, error)
            call[1].resolve(None)

    def _store(self, due: Due, output: Any, error: str | None) -> None:
        change = Change(self.stage, due.workspace)
        change.batch.bells.append(STEPS_DUE)
        if (flow := Flow.running(change, due.row_id)) is not None:
            try:
                output = checked_value("step's output", output)
            except InvalidInput as refusal:
                error = str(refusal)
            if error is None:
                flow.complete(flow.steps[due.step], output)
            else:
                flow.fail(flow.steps[due.step], error)
            flow.advance()
        change.submit()


def can_run(stage: Stage, due: Due) -> bool:
    """A Python step waits for an open that declares its pipeline."""
    flow = Flow.running(Change(stage, due.workspace), due.row_id)
    return (
        flow is not None
        and stage.recovers(flow.record.cause.root)
        and (
            due.step in flow.record.resting
            or (due.workspace, flow.record.run.pipeline, due.step) in stage.office.functions
        )
    )
