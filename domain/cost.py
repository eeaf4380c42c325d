"""Money. Sums are kept in whole nanocents, so nothing is rounded away call by call."""

from typing import Final

from msgspec import Struct

from callboard.domain.errors import InvalidInput
from callboard.domain.events import Usage

NANOCENTS_PER_CENT: Final = 10**9


def to_nanocents(cents: float) -> int:
    return round(cents * NANOCENTS_PER_CENT)


def to_cents(nanocents: int) -> float:
    return nanocents / NANOCENTS_PER_CENT


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars per million tokens. A cache price that is left out is the input price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for rate in (self.input, self.output, self.cache_read or 0, self.cache_write or 0):
            if not 0 <= rate <= 1e6:
                raise InvalidInput(f"A price is 0 to 1,000,000 dollars, not {rate}.")

    def cents(self, usage: Usage) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        microdollars = (
            usage.input_tokens * self.input
            + usage.output_tokens * self.output
            + usage.cache_read_tokens * read
            + usage.cache_write_tokens * write
        )
        return microdollars / 10_000
