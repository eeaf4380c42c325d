"""List prices and context windows, from the data that ships with genai-prices."""

from datetime import UTC, datetime
from decimal import Decimal

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from callboard.domain.cost import Price
from callboard.domain.events import Usage


class Listing:
    """One model of the price list.

    The library's own sum validates its data on each call, so only the rates are taken from it.
    """

    def __init__(self, info: ModelInfo) -> None:
        self._info = info
        self.context_window = info.context_window
        rates = self._rates()
        free = all(rate is None for rate in vars(rates).values())
        self.priced = free or rates.input_mtok is not None

    def _rates(self) -> ModelPrice:
        return self._info.get_prices(datetime.now(UTC))  # Some depend on the date or the hour.

    def cents(self, usage: Usage) -> float:
        rates = vars(self._rates())
        prompt = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
        price = Price(
            _rate(rates.get("input_mtok"), prompt) or 0,
            _rate(rates.get("output_mtok"), prompt) or 0,
            _rate(rates.get("cache_read_mtok"), prompt),
            _rate(rates.get("cache_write_mtok"), prompt),
        )
        dollars_per_1000_requests = _rate(rates.get("requests_kcount"), prompt) or 0
        return price.cents(usage) + dollars_per_1000_requests / 10


def _rate(listed: Decimal | TieredPrices | None, prompt_tokens: int) -> float | None:
    if isinstance(listed, TieredPrices):
        passed = [tier.price for tier in listed.tiers if prompt_tokens > tier.start]
        return float(passed[-1] if passed else listed.base)
    return None if listed is None else float(listed)


def find_listing(vendor: str, model: str, url: str) -> Listing | None:
    """Look a model up under the host that serves it.

    An unlisted host is taken for a gateway to the vendor, unless the model has open weights.
    """
    snapshot = get_snapshot()
    try:
        seller = snapshot.find_provider(None, None, url)
    except LookupError:
        if "gpt-oss" in model.lower():
            return None
        seller = snapshot.find_provider(None, vendor, None)
    info = seller.find_model(model.lower(), all_providers=snapshot.providers)
    return Listing(info) if info else None
