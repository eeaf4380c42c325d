"""A workspace's pipelines, and their runs."""

from typing import Any

from callboard.actors.change import WORK, Change
from callboard.actors.office import CAUSE
from callboard.actors.pipelines import Flow
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.pipeline import PipelineInfo, PipelineRun, PipelineStatus, checked_value
from callboard.store.board import PIPELINE_RUNS, PLAN, Board
from callboard.work.base import WorkspacePart, check_status


class Pipelines(WorkspacePart):
    async def pipelines(self) -> list[PipelineInfo]:
        """Those declared at `open`."""
        return [plan.pipeline for plan in self._stage.office.plans.get(self.name, {}).values()]

    async def start_pipeline(
        self, name: str, input: Any = None, *, key: str | None = None
    ) -> PipelineRun:
        """Start a run, whose steps are all given `input`. The same `key` gives the same run."""
        plans = self._stage.office.plans.get(self.name, {})
        if name not in plans:
            raise NotFound(
                f"There is no pipeline {name!r:.80}. Declared: {', '.join(plans) or 'none'}."
            )
        if (cause := CAUSE.get()) is not None and name in cause.pipelines:
            raise InvalidInput(f"A run of {name!r} led to this call, which would make a cycle.")
        for step in plans[name].pipeline.steps:
            if step.agent is not None:
                self._stage.role(self.name, step.agent)
        given = checked_value("pipeline's input", input)

        def start(change: Change) -> str:
            return Flow.start(change, change.new_id(), plans[name], given, change.begin())

        return await self._transact(
            lambda change: _shown(change, change.once(PIPELINE_RUNS, key, lambda: start(change)))
        )

    async def pipeline_run(self, run_id: str) -> PipelineRun:
        return _shown(await self._board(), run_id)

    async def pipeline_runs(
        self,
        *,
        pipeline: str | None = None,
        status: PipelineStatus | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> list[PipelineRun]:
        """Newest first, without input and outputs. `before` is the last `id` of a page."""
        check_status(status, PipelineStatus)
        page = await self._page(PIPELINE_RUNS, before, limit, pipeline=pipeline, status=status)
        return [record.run for record in page]

    async def wait_for_pipeline_run(self, run_id: str) -> PipelineRun:
        board = await self._board()
        while board.need(PIPELINE_RUNS, run_id).run.status == "running":
            await board.store.bells.wait((WORK, run_id))
        return _shown(board, run_id)

    async def cancel_pipeline_run(self, run_id: str) -> PipelineRun:
        """Stop its steps, and all that they set going. One that has ended keeps its status."""

        def cancel(change: Change) -> PipelineRun:
            record = change.need(PIPELINE_RUNS, run_id)
            if (plan := change.read(change.plan_key(run_id), PLAN)) is not None:
                Flow(change, record, plan).cancel()
            return _shown(change, run_id)

        return await self._transact(cancel)

    async def delete_pipeline_run(self, run_id: str, *, force: bool = False) -> None:
        """Cancel and erase it, and its steps' conversations. Unpushed work needs `force`."""
        await self.cancel_pipeline_run(run_id)
        change = Change(self._stage, self.name)
        record = change.need(PIPELINE_RUNS, run_id)
        if (plan := change.read(change.plan_key(run_id), PLAN)) is not None:
            await self._delete_conversations(Flow(change, record, plan).conversations(), force)

        def remove(change: Change) -> None:
            change.delete(PIPELINE_RUNS, run_id)
            change.batch.drop(change.plan_key(run_id))

        await self._transact(remove)


def _shown(board: Board, run_id: str) -> PipelineRun:
    return board.pipeline_run(board.need(PIPELINE_RUNS, run_id))
