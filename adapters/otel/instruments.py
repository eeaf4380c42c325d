"""The tracer and the metrics that all runs of a runtime share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, Final

from opentelemetry import metrics, trace
from opentelemetry.metrics import Histogram
from opentelemetry.trace import Span, StatusCode

from callboard.domain.dispatch import Progress
from callboard.domain.events import Usage
from callboard.domain.telemetry import Telemetry
from callboard.domain.text import clip, scrub

Attributes = dict[str, Any]

MAX_TEXT_CHARS: Final = 10_000
_SECONDS: Final = [0.01 * 2**power for power in range(14)]
_RUN_SECONDS: Final = [0.1 * 2**power for power in range(17)]
_TOKENS: Final = [4**power for power in range(14)]
_INFERENCE: Final = "gen_ai.client.inference"


class Operation:
    """A span under way. `labels` are its few attributes that metrics carry too."""

    def __init__(self, span: Span, labels: Attributes, shown: Callable[[str], str] | None) -> None:
        self.span = span
        self.labels = labels
        self.started = perf_counter()
        self._shown = shown

    def fail(self, kind: str, message: str = "") -> None:
        """An error's message can quote a prompt or a tool's output, so it counts as content."""
        self.labels = self.labels | {"error.type": kind}
        self.span.set_attribute("error.type", kind)
        self.span.set_status(StatusCode.ERROR, self._shown and self._shown(message))


class Instruments:
    """`delegating` has the span of each `task` call under way, by its subagent's thread."""

    def __init__(self, settings: Telemetry, redact: Callable[[str], str]) -> None:
        self.content = settings.content
        self.delegating: dict[str, Span] = {}
        self._redact = redact
        self._tracer = trace.get_tracer("callboard", tracer_provider=settings.tracer_provider)
        meter = metrics.get_meter("callboard", meter_provider=settings.meter_provider)

        def histogram(name: str, unit: str, bounds: list[Any]) -> Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)

        self.run_duration = histogram("gen_ai.invoke_agent.duration", "s", _RUN_SECONDS)
        self.tool_duration = histogram("gen_ai.execute_tool.duration", "s", _SECONDS)
        self.model_duration = histogram(f"{_INFERENCE}.duration", "s", _SECONDS)
        self.first_chunk = histogram(f"{_INFERENCE}.time_to_first_chunk", "s", _SECONDS)
        self._totals = {
            kind: meter.create_counter(f"{_INFERENCE}.usage.{kind}", "{token}")
            for kind in tokens(Usage())
        }
        self._per_call = {
            kind: histogram(f"{_INFERENCE}.operation.{kind}", "{token}", _TOKENS)
            for kind in ("input_tokens", "output_tokens")
        }

    def shown(self, text: str) -> str:
        return clip(self._redact(scrub(text)), MAX_TEXT_CHARS)

    @contextmanager
    def operation(
        self,
        subject: str,
        duration: Histogram,
        labels: Attributes,
        details: Attributes,
        **options: Any,
    ) -> Iterator[Operation]:
        """The span is the current one inside the block."""
        with self._tracer.start_as_current_span(
            f"{labels['gen_ai.operation.name']} {subject}",
            attributes=labels | present(details),
            record_exception=False,
            set_status_on_exception=False,
            **options,
        ) as span:
            operation = Operation(span, labels, self.shown if self.content else None)
            try:
                yield operation
            finally:
                duration.record(perf_counter() - operation.started, operation.labels)

    def count(self, usage: Usage, labels: Attributes) -> None:
        billed = {key: value for key, value in labels.items() if key != "error.type"}
        for kind, count in tokens(usage).items():
            if count:
                self._totals[kind].add(count, billed | {"gen_ai.token.modality": "unknown"})
            if kind in self._per_call:
                self._per_call[kind].record(count, labels)


def tokens(usage: Usage | Progress) -> dict[str, int]:
    """Unlike in Callboard's own counts, the input includes the cached tokens."""
    return {
        "input_tokens": usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read.input_tokens": usage.cache_read_tokens,
        "cache_write.input_tokens": usage.cache_write_tokens,
    }


def present(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}
