"""Streaming clients for the three wire formats. Each is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Final

from callboard.domain.errors import InvalidInput

if TYPE_CHECKING:
    from callboard.harness.providers.anthropic import AnthropicMessages
    from callboard.harness.providers.chat import OpenAIChat
    from callboard.harness.providers.responses import OpenAIResponses

__all__ = ["AnthropicMessages", "OpenAIChat", "OpenAIResponses"]

IDLE_TIMEOUT_S: Final = 300.0
_MODULES: Final = {
    "AnthropicMessages": "anthropic",
    "OpenAIChat": "chat",
    "OpenAIResponses": "responses",
}


def check_limits(idle_timeout_s: float | None, max_concurrent_requests: int | None = None) -> None:
    if idle_timeout_s is not None and not idle_timeout_s > 0:
        raise InvalidInput(f"idle_timeout_s is above 0, not {idle_timeout_s}.")
    if max_concurrent_requests is not None and max_concurrent_requests < 1:
        raise InvalidInput(f"max_concurrent_requests is at least 1, not {max_concurrent_requests}.")


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
