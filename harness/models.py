"""From a model's name to the model, its credential and its price.

The providers, the HTTP client and the price list are imported on first use.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Final

from callboard.domain.cost import Price
from callboard.domain.credential import CredentialLookup
from callboard.domain.errors import InvalidInput
from callboard.domain.events import Usage
from callboard.domain.model import Model
from callboard.harness import providers

if TYPE_CHECKING:
    from callboard.harness.providers.access import Access

MAX_NAME_CHARS: Final = 300
_MAX_CACHED: Final = 4096
_CLASSES: Final = {
    "anthropic": "AnthropicMessages",
    "openai": "OpenAIChat",
    "openai-responses": "OpenAIResponses",
}


def check_model_name(text: str) -> tuple[str, str]:
    """Split `PREFIX:NAME`, or raise `InvalidInput`."""
    if len(text) > MAX_NAME_CHARS:
        raise InvalidInput(f"A model's name has at most {MAX_NAME_CHARS} characters.")
    prefix, _, name = text.partition(":")
    prefix, name = prefix.strip().lower(), name.strip()
    if prefix not in _CLASSES:
        raise InvalidInput(
            f"Unknown model {text!r}. Write anthropic:NAME, openai-responses:NAME or openai:NAME "
            "(for Ollama, vLLM and the like, with OPENAI_BASE_URL set)."
        )
    if not name or not name.isprintable():
        raise InvalidInput(f"{text!r} names no model. Write {prefix}:NAME.")
    return prefix, name


class ResolvedModel:
    """A model that is ready to call, and what is known about it."""

    __slots__ = ("_cents", "_source", "context_window", "model", "name", "priced")

    def __init__(
        self,
        model: Model,
        cents: Callable[[Usage], float] | None,
        context_window: int | None = None,
        source: Callable[[], str | None] | None = None,
    ) -> None:
        self.model = model
        self.name = model.name
        self.context_window = context_window
        self.priced = cents is not None
        self._cents = cents
        self._source = source

    @property
    def credential_source(self) -> str | None:
        """The source that would pay for a call made now."""
        return self._source() if self._source else None

    def cents(self, usage: Usage) -> float | None:
        """The cost of one call, or None where the price is unknown."""
        if usage.cost_cents is not None or self._cents is None:
            return usage.cost_cents
        return self._cents(usage)


class Models:
    """The models of one runtime. They share its connections and its bounds on requests."""

    def __init__(
        self,
        env: Mapping[str, str],
        credentials: CredentialLookup | None = None,
        *,
        idle_timeout_s: float = providers.IDLE_TIMEOUT_S,
        max_concurrent_requests: int | None = None,
    ) -> None:
        providers.check_limits(idle_timeout_s, max_concurrent_requests)
        self._settings = (env, credentials, idle_timeout_s, max_concurrent_requests)
        self._access: Access | None = None
        # An entry holds the object that it was made from, so that its id is not used again.
        self._cache: dict[tuple[str | int, Price | None], tuple[ResolvedModel, object]] = {}

    def resolve(self, model: str | Model, price: Price | None = None) -> ResolvedModel:
        """Raise `InvalidInput` if the name is wrong or there is no key for it."""
        key = (model if isinstance(model, str) else id(model), price)
        entry = self._cache.get(key)
        if entry is None:
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            entry = self._cache[key] = (self._resolve(model, price), model)
        return entry[0]

    async def aclose(self) -> None:
        """Close every connection."""
        if self._access is not None:
            await self._access.aclose()

    def _resolve(self, model: str | Model, price: Price | None) -> ResolvedModel:
        if isinstance(model, str):
            prefix, name = check_model_name(model)
            return self._resolve(getattr(providers, _CLASSES[prefix])(name), price)
        if not isinstance(getattr(model, "name", None), str) or not hasattr(model, "stream"):
            raise InvalidInput(
                "A model is a name such as 'anthropic:NAME', or an object with `name` and "
                f"`stream`, not {type(model).__name__}."
            )
        if not hasattr(model, "through_access"):
            return ResolvedModel(model, price.cents if price else None)

        from callboard.harness.prices import find_listing
        from callboard.harness.providers.access import Access

        if self._access is None:
            self._access = Access(*self._settings)
        bound = model.through_access(self._access)
        endpoint = bound.endpoint
        listing = find_listing(bound.vendor, bound.model, str(endpoint.url))
        tariff = price or (listing if listing and listing.priced else None)
        return ResolvedModel(
            bound,
            tariff.cents if tariff else None,
            listing.context_window if listing else None,
            endpoint.credential_source,
        )
