"""What agents hand in for a person to read or approve: plans, proposals and checks."""

from collections.abc import Mapping

import msgspec

from callboard.actors import orchestrations
from callboard.actors.change import WORK
from callboard.actors.conversation import Send
from callboard.domain.check import Check, CheckStatus
from callboard.domain.conversation import draft
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import check_name
from callboard.domain.orchestration import Orchestration, OrchestrationStatus
from callboard.domain.runlog import AgentRunLog
from callboard.sending import deliver
from callboard.store.board import CHECKS, ORCHESTRATIONS
from callboard.work.base import WorkspacePart, check_status


class Proposals(WorkspacePart):
    async def approve_plan(
        self, run_id: str, *, note: str = "", by: str | None = None
    ) -> AgentRunLog:
        """Take the conversation back to `chat`, and have the agent carry out this run's plan.

        Return the log, as it is now, of the run that does. Approving again starts no other.
        """
        shelf = self._catalog.shelf_of_run(run_id)
        record, key = shelf.run(run_id), f"plan:{run_id}"
        log = record.log
        if (receipt := shelf.receipt(key)) is not None:
            return shelf.log(shelf.run(receipt.run_id))
        if log.mode != "plan" or not log.delivered or log.output is None:
            raise InvalidInput(f"The run {run_id} has handed in no plan.")
        if record.errand is not None and record.errand.mode is not None:
            raise InvalidInput("That plan is a pipeline step's output, and is not for approval.")
        for later in (each.log for each in shelf.runs(run_id)):
            if later.mode == "plan" and later.agent == log.agent and later.output is not None:
                raise InvalidInput(f"The run {later.id} has handed in a newer plan.")
        message = draft(f"The plan is approved. Carry it out.\n\n{note}".strip(), by, key)
        prompt = f"{message.text}\n\n{msgspec.json.encode(log.output).decode()}"
        asked = shelf.message(record.message_seq)
        message = msgspec.structs.replace(
            message, mode="chat", prompt=prompt, metadata=asked.metadata if asked else {}
        )
        return await (await deliver(self._link, shelf, Send((log.agent,), message))).log()

    async def orchestration(self, orchestration_id: str) -> Orchestration:
        """Its id is that of the run that proposed it."""
        return (await self._board()).need(ORCHESTRATIONS, orchestration_id)

    async def orchestrations(
        self,
        *,
        status: OrchestrationStatus | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> list[Orchestration]:
        """Newest first. For the next page, give the last one's `id` as `before`."""
        check_status(status, OrchestrationStatus)
        return await self._page(ORCHESTRATIONS, before, limit, status=status)

    async def approve_orchestration(
        self, orchestration_id: str, *, cast: Mapping[str, str] | None = None, by: str | None = None
    ) -> Orchestration:
        """Turn the proposal into tickets and a pipeline run. Approving again changes nothing.

        `cast` gives a role to an agent other than the one of its name. It cannot be changed later.
        """
        if by is not None:
            check_name("author", by)
        return await self._transact(
            lambda change: orchestrations.approve(change, orchestration_id, cast or {}, by)
        )

    async def reject_orchestration(
        self, orchestration_id: str, *, by: str | None = None
    ) -> Orchestration:
        if by is not None:
            check_name("author", by)
        return await self._transact(
            lambda change: orchestrations.reject(change, orchestration_id, by)
        )

    async def wait_for_orchestration(self, orchestration_id: str) -> Orchestration:
        """Wait for as long as it is running."""
        board = await self._board()
        while (found := board.need(ORCHESTRATIONS, orchestration_id)).status == "running":
            await board.store.bells.wait(WORK)
        return found

    async def check(self, run_id: str) -> Check:
        """The checker's review of this run."""
        return (await self._board()).need(CHECKS, run_id)

    async def checks(
        self, *, status: CheckStatus | None = None, before: str | None = None, limit: int = 100
    ) -> list[Check]:
        """Newest first. For the next page, give the last one's `id` as `before`."""
        check_status(status, CheckStatus)
        return await self._page(CHECKS, before, limit, status=status)
