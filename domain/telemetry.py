"""How a runtime reports to OpenTelemetry."""

from typing import Any

from msgspec import Struct


class Telemetry(Struct, frozen=True, kw_only=True):
    """With `content`, spans hold prompts, replies, tools' arguments and results, and error texts.

    A provider that is left unset is the global one.
    """

    content: bool = False
    tracer_provider: Any = None
    meter_provider: Any = None
