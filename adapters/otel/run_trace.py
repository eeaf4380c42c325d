"""The spans of one run."""

from collections.abc import AsyncIterator, Awaitable, Callable, Container
from time import perf_counter
from typing import Final

from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanKind, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from callboard.adapters.otel import content
from callboard.adapters.otel.instruments import Instruments, Operation, present, tokens
from callboard.domain.dispatch import Ending, RunRecord, closed_log
from callboard.domain.errors import NotFound
from callboard.domain.events import ToolCall, ToolResult, Usage
from callboard.domain.model import Model, ModelError, Part, Request
from callboard.harness.schema import to_json
from callboard.harness.trace import Reply
from callboard.store.journal import Journal
from callboard.store.keys import digest

_W3C: Final = TraceContextTextMapPropagator()


class RunTrace:
    """`tools` gives the names of the run's tools at the moment."""

    def __init__(
        self,
        instruments: Instruments,
        record: RunRecord,
        journal: Journal,
        tools: Callable[[], Container[str]],
    ) -> None:
        self._instruments = instruments
        self._record = record
        self._journal = journal
        self._tools = tools
        self._first_chunk_at: float | None = None
        self._place = {
            "gen_ai.conversation.id": record.conversation_id,
            "callboard.workspace": record.log.workspace,
            "callboard.run.id": record.log.id,
        }

    async def run(
        self, work: Callable[[], Awaitable[Ending]], fate: Callable[[], Ending]
    ) -> Ending:
        """`fate` says how the run ends if its work is cut short."""
        instruments, log = self._instruments, self._record.log
        # Any other run starts a trace: it can outlive the request that woke it, and serve several.
        caller = instruments.delegating.get(self._record.thread_id)
        with instruments.operation(
            log.agent,
            instruments.run_duration,
            {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": log.agent},
            self._place
            | {
                "callboard.adapter": log.adapter,
                "callboard.mode": log.mode,
                "callboard.run.wake_reason": log.wake_reason,
                "callboard.run.attempt": log.attempt,
                "callboard.run.parent_run_id": log.parent_run_id,
                "callboard.run.spawned_by_run_id": log.spawned_by_run_id,
            },
            context=set_span_in_context(caller, Context()) if caller else Context(),
            links=self._earlier_attempt(),
        ) as operation:
            _W3C.inject(carrier := dict[str, str]())
            self._journal.progress.traceparent = carrier.get("traceparent")
            ending = None
            try:
                ending = await work()
                return ending
            finally:
                self._conclude(operation, ending or fate())

    async def model_call(
        self, reply: Awaitable[Reply], model: Model, request: Request, usages: list[Usage]
    ) -> Reply:
        instruments, settings = self._instruments, request.settings
        vendor = getattr(model, "vendor", None)
        name = model.name.partition(":")[2] if vendor else model.name
        labels = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": vendor or "custom",
            "gen_ai.request.model": name,
        }
        if (endpoint := getattr(model, "endpoint", None)) and vendor:
            url = endpoint.url
            port = url.port or (443 if url.scheme == "https" else 80)
            labels |= {"server.address": url.host, "server.port": port}
        details = self._place | {
            "gen_ai.request.stream": True,
            "gen_ai.request.max_tokens": settings.max_output_tokens,
            "gen_ai.request.temperature": settings.temperature,
            "gen_ai.request.reasoning.level": settings.thinking,
            "callboard.purpose": request.purpose,
        }
        self._first_chunk_at = None
        with instruments.operation(
            name, instruments.model_duration, labels, details, kind=SpanKind.CLIENT
        ) as operation:
            span = operation.span
            if with_content := instruments.content and span.is_recording():
                span.set_attributes(content.of_request(request, instruments.shown))
            try:
                parts = await reply
            except ModelError as error:
                operation.fail(error.kind, str(error))
                raise
            except BaseException as error:
                _cut_short(operation, error)
                raise
            finally:
                self._measure(operation, usages)
            reason = "tool_call" if any(type(part) is ToolCall for part in parts) else "stop"
            span.set_attribute("gen_ai.response.finish_reasons", [reason])
            if with_content:
                span.set_attributes(content.of_reply(parts, reason, instruments.shown))
            return parts

    def timed(self, stream: AsyncIterator[Part]) -> AsyncIterator[Part]:
        return _Timed(self, aiter(stream))

    async def tool_call(
        self, answer: Callable[[], Awaitable[ToolResult]], call: ToolCall, call_id: str, runs: bool
    ) -> ToolResult:
        instruments, thread_id = self._instruments, digest(call_id).hex()
        name = call.name if call.name in self._tools() else "_OTHER"  # A model can make up any.
        labels = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.agent.name": self._record.log.agent,
        }
        details = self._place | {"gen_ai.tool.call.id": call.id}
        with instruments.operation(name, instruments.tool_duration, labels, details) as operation:
            span = instruments.delegating[thread_id] = operation.span
            if with_content := instruments.content and span.is_recording():
                arguments = content.arguments(call, instruments.shown)
                span.set_attribute("gen_ai.tool.call.arguments", to_json(arguments))
            try:
                result = await answer()
            except BaseException as error:
                _cut_short(operation, error)
                raise
            finally:
                instruments.delegating.pop(thread_id, None)
            if result.is_error:
                operation.fail("tool_error" if runs else "denied", result.content)
            elif with_content:
                span.set_attribute("gen_ai.tool.call.result", instruments.shown(result.content))
            return result

    def _earlier_attempt(self) -> list[Link]:
        """The run that this one recovers or retries, even if another process traced it."""
        earlier_id = self._record.log.parent_run_id
        try:
            stored = earlier_id and self._journal.shelf.run(earlier_id).log.traceparent
        except NotFound:  # It has been pruned.
            return []
        if not stored:
            return []
        return [Link(get_current_span(_W3C.extract({"traceparent": stored})).get_span_context())]

    def _conclude(self, operation: Operation, ending: Ending) -> None:
        progress, opened = self._journal.progress, self._record.log
        log = closed_log(opened, progress, ending, opened.started_at)
        if log.status == "error" or log.error_family is not None:
            operation.fail(log.error_family or "unknown", log.summary)
        outcome = {
            "callboard.run.stop_reason": log.stop_reason,
            "callboard.run.delivered": log.delivered,
            "callboard.run.turns": log.turns,
            "callboard.run.cost_cents": log.cost_cents,
        }
        # Under its own name, so that summing `gen_ai.usage` over a trace counts each token once.
        used = {f"callboard.run.{kind}": count for kind, count in tokens(progress).items()}
        operation.span.set_attributes(present(outcome) | used)

    def _measure(self, operation: Operation, usages: list[Usage]) -> None:
        span = operation.span
        if self._first_chunk_at is not None:
            waited_s = self._first_chunk_at - operation.started
            span.set_attribute("gen_ai.response.time_to_first_chunk", waited_s)
            self._instruments.first_chunk.record(waited_s, operation.labels)
        for usage in usages[-1:]:
            used = {f"gen_ai.usage.{kind}": count for kind, count in tokens(usage).items()}
            span.set_attributes(used | present({"callboard.cost_cents": usage.cost_cents}))
            self._instruments.count(usage, operation.labels)


class _Timed:
    """Not a generator, which would need closing when its run is cancelled."""

    def __init__(self, trace: RunTrace, stream: AsyncIterator[Part]) -> None:
        self._trace = trace
        self._stream = stream

    def __aiter__(self) -> "_Timed":
        return self

    async def __anext__(self) -> Part:
        part = await anext(self._stream)
        if self._trace._first_chunk_at is None:
            self._trace._first_chunk_at = perf_counter()
        return part


def _cut_short(operation: Operation, error: BaseException) -> None:
    operation.fail(type(error).__name__ if isinstance(error, Exception) else "cancelled")
