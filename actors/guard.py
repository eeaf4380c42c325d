"""The hooks, guardrails and approvals around one run's calls. Every adapter goes through here."""

import inspect
import logging
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Final, get_args

import anyio
import msgspec
from msgspec.structs import replace

from callboard.actors.requests import Decide, Outcome, Raise
from callboard.domain.action import Action
from callboard.domain.approval import Answer, Approval
from callboard.domain.effects import Effect
from callboard.domain.errors import NotFound
from callboard.domain.events import Debug, ToolCall, ToolResult
from callboard.domain.limits import plain_json
from callboard.domain.policy import Verdict
from callboard.domain.text import clip, scrub
from callboard.store.keys import digest

if TYPE_CHECKING:
    from callboard.actors.seat import RunSeat

_REFUSALS: Final[dict[Outcome | None, str]] = {
    None: "No approver is connected, so it is denied.",
    "deny": "The approver denied it.",
    "expired": "Nobody answered in time, so it is denied.",
}
_NONE: Final[frozenset[Effect]] = frozenset()

logger = logging.getLogger("callboard.guardrails")


class RunGuard:
    """Whatever goes wrong in a hook or an approver, the answer is no."""

    __slots__ = ("_approved", "_asides", "_oversight", "_seat", "answers")

    def __init__(self, seat: "RunSeat") -> None:
        self._seat = seat
        self._oversight = seat.stage.oversight
        self._approved: frozenset[Effect] = _NONE
        self._asides = 0
        self.answers = 0

    async def admit(self, call: ToolCall, place: int) -> ToolCall | ToolResult:
        seat = self._seat
        tool = seat.kit.tools.get(call.name)
        if tool is None:
            why = f"There is no tool {call.name!r:.80} in {seat.kit.mode.name} mode."
            return ToolResult(call.id, f"{why} Tools: {', '.join(seat.kit.tools)}.", True)
        if call.name in seat.kit.handed_in:
            return call
        return await self.vet(call, place, tool.action)

    async def vet(
        self, call: ToolCall, place: int, action_of: Callable[[dict[str, Any] | str], Action]
    ) -> ToolCall | ToolResult:
        """Like `admit`, for any call, such as one to an outside agent's own tools."""
        if self._oversight.before_tool is not None:
            hooked = await self._before(call, place)
            if isinstance(hooked, str):
                return self._denied(call, hooked)
            call = hooked
        action = action_of(call.arguments)
        if not action.effects and action.command is None:
            return call
        why_not = await self.permit(action, self._seat.asker(place), call)
        return call if why_not is None else self._denied(call, why_not)

    def calls_ended(self) -> None:
        """What the gateway sees from now on is not covered by the leave that they had."""
        self._approved = _NONE

    async def review(self, call: ToolCall, result: ToolResult, place: int) -> ToolResult:
        self.calls_ended()
        hook = self._oversight.after_tool
        if hook is None or call.name in self._seat.kit.handed_in:
            return result
        try:
            changed = await self._call(hook, call, result, self._seat.context(place))
            if not isinstance(changed, ToolResult | str | None):
                raise TypeError(f"It returns None, a text or a ToolResult, not {changed!r:.60}.")
            if isinstance(changed, ToolResult):
                text = scrub(str.__str__(changed.content))
                return ToolResult(call.id, text, bool(changed.is_error), False, changed.attachments)
            return (
                result if changed is None else replace(result, content=scrub(str.__str__(changed)))
            )
        except Exception:
            logger.exception("The after_tool hook failed.")
            return ToolResult(call.id, "The tool ran, but a check of its result failed.", True)

    async def permit(self, action: Action, asker: str, call: ToolCall | None) -> str | None:
        """None if the action may go ahead, else why not. `asker` is the same after a recovery."""
        verdict = await self._judge(action)
        if verdict.decision == "prompt" and self._gateway_will_ask(verdict):
            return None
        return await self._settle(action, verdict, asker, call, action.command or "")

    async def permit_effect(self, effect: Effect, detail: str) -> str | None:
        """For the gateway, which sees an effect as it happens."""
        verdict = await self._judge(action := Action(frozenset({effect})))
        if verdict.decision == "allow" or (
            verdict.decision == "prompt" and effect in self._approved
        ):
            return None
        self._asides += 1
        why_not = await self._settle(
            action, verdict, f"{self._seat.journal.run_id}-{self._asides}", None, detail
        )
        if why_not is not None:
            self._log("denied", f"{effect} ({detail}): {why_not}")
        return why_not

    def _gateway_will_ask(self, verdict: Verdict) -> bool:
        """A push from the sandbox is asked about once, by the gateway, which knows the refs."""
        seat = self._seat
        only_pushes = all(
            each.effect == "gitPush" and each.command and not (each.rule and each.rule.command)
            for each in verdict.findings
            if each.decision == "prompt"
        )
        approver = self._oversight.approver
        return bool(
            only_pushes and approver and seat.ledger.info.repos and seat.stage.site.sandboxed
        )

    async def _judge(self, action: Action) -> Verdict:
        seat = self._seat
        info, dispatch = seat.ledger.info, seat.dispatch
        return await seat.stage.judge(
            info, dispatch.role, dispatch.record.mode_in(info.mode), action
        )

    async def _settle(
        self, action: Action, verdict: Verdict, asker: str, call: ToolCall | None, detail: str
    ) -> str | None:
        if verdict.decision == "deny":
            return verdict.reason
        if verdict.decision == "prompt":
            outcome = await self._ask(self._question(verdict, asker, call, detail))
            self.answers += outcome is not None
            if outcome in _REFUSALS:
                return f"{verdict.reason} {_REFUSALS[outcome]}"
            if (now := await self._judge(action)).decision == "deny":
                return now.reason  # The rules or the mode changed while the question waited.
            self._log("approved", f"{verdict.reason} A person approved it ({outcome}).")
        # The gateway need not ask again about an effect that this command was let through with.
        self._approved |= {each.effect for each in verdict.findings if each.effect is not None}
        return None

    def _question(
        self, verdict: Verdict, asker: str, call: ToolCall | None, detail: str
    ) -> Approval:
        seat = self._seat
        record = seat.dispatch.record
        effects = (each.effect for each in verdict.findings if each.decision == "prompt")
        # An answer is for exactly what was asked, even if a hook changes the call after a recovery.
        asked = msgspec.json.encode((asker, call and call.arguments, detail), order="sorted")
        return Approval(
            id=digest(asked.decode()).hex(),
            workspace=record.log.workspace,
            conversation=record.log.conversation,
            agent=record.log.agent,
            run_id=record.log.id,
            chain_id=record.chain_id,
            call=call,
            effects=tuple(dict.fromkeys(filter(None, effects))),
            detail=scrub(detail),
            reason=verdict.reason,
            remedy=verdict.remedy,
            expires_at=seat.stage.now() + timedelta(seconds=seat.limits.approval_timeout_s),
        )

    async def _ask(self, question: Approval) -> Outcome | None:
        seat = self._seat
        seat.journal.commit()
        with seat.journal.waiting(blocked=False):
            raised = await seat.ask(Raise(question))
        if raised is None:
            return None
        with seat.journal.waiting(blocked=True):
            approval, outcome = raised
            if not outcome.settled:
                self._log("approval", f"{approval.reason} Waiting for approval {approval.id}.")
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._consult, approval)
                    await outcome
                    tasks.cancel_scope.cancel()
            answer: Outcome = outcome.result()
            return answer

    async def _consult(self, approval: Approval) -> None:
        if (approver := self._oversight.approver) is None:
            return
        try:
            reply = await self._call(approver, approval)
            reply = {True: "once", False: "deny"}[reply] if isinstance(reply, bool) else reply
            if reply not in (None, *get_args(Answer)):
                raise ValueError(f"An approver cannot answer {reply!r}.")
        except Exception:
            logger.exception("The approver failed.")
            reply = "deny"
        if reply is not None:
            try:
                await self._seat.ask(Decide(approval.id, reply))
            except NotFound:
                logger.debug("Approval %s was answered twice.", approval.id)

    async def _before(self, call: ToolCall, place: int) -> ToolCall | str:
        assert self._oversight.before_tool is not None
        try:
            copy = replace(call, arguments=plain_json(call.arguments))
            changed = await self._call(self._oversight.before_tool, copy, self._seat.context(place))
            if changed is None or isinstance(changed, str):
                return call if changed is None else changed
            if not isinstance(changed, ToolCall):
                raise TypeError(f"It returns None, a reason or a ToolCall, not {changed!r:.60}.")
            return replace(call, arguments=plain_json(changed.arguments))
        except Exception:
            logger.exception("The before_tool hook failed.")
            return "A check before this call failed."

    async def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Users' plain functions run in the tool pool, where they may block."""
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        value = await self._seat.host.in_thread(partial(function, *arguments))
        return await value if inspect.isawaitable(value) else value

    def _denied(self, call: ToolCall, why: str) -> ToolResult:
        self._log("denied", f"{call.name}: {why}")
        return ToolResult(call.id, f"Denied, so nothing was run. {clip(scrub(why), 4_000)}", True)

    def _log(self, code: str, text: str) -> None:
        self._seat.journal.emit(Debug(code, clip(self._seat.redact(scrub(text)), 2_000)))
