"""Turning telemetry on. Nothing of OpenTelemetry is imported otherwise."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from callboard.domain.dispatch import Ending
from callboard.domain.errors import InvalidInput
from callboard.domain.telemetry import Telemetry

if TYPE_CHECKING:
    from callboard.actors.seat import RunSeat
    from callboard.adapters.otel.instruments import Instruments


def instruments(settings: bool | Telemetry, redact: Callable[[str], str]) -> "Instruments | None":
    if not isinstance(settings, bool | Telemetry):
        raise InvalidInput("telemetry takes True, False or a callboard.Telemetry.")
    if not settings:
        return None
    try:
        from callboard.adapters.otel.instruments import Instruments
    except ImportError as error:
        raise InvalidInput("Telemetry needs: pip install 'callboard[telemetry]'") from error
    return Instruments(Telemetry() if settings is True else settings, redact)


async def traced_work(seat: "RunSeat", instruments: "Instruments") -> Ending:
    from callboard.adapters.otel.run_trace import RunTrace

    dispatch = seat.dispatch
    seat.trace = trace = RunTrace(
        instruments, dispatch.record, seat.journal, lambda: seat.kit.tools
    )
    return await trace.run(seat.work, dispatch.fate)
