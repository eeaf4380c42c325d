"""How much a server takes on. Past that it refuses, and queues nothing."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from callboard.domain.errors import Overloaded
from callboard.domain.limits import check_range
from callboard.remote.tokens import Grant


class ServerLimits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`streams` counts waits too. One scoped user gets at most `user_share` of each total."""

    calls: int = 2_048
    streams: int = 8_192
    request_bytes: int = 64 * 2**20
    buffered_bytes: int = 512 * 2**20
    user_share: float = 0.125

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            check_range(name, getattr(self, name), 0, 1 if name == "user_share" else 2**40)


class Capacity:
    def __init__(self, what: str, most: int, user_share: float) -> None:
        self._what = what
        self._most = most
        self._most_each = max(most * user_share, 1)
        self._total = 0
        self._each = Counter[tuple[str, str | None]]()

    @contextmanager
    def held(self, grant: Grant, amount: int = 1) -> Iterator[None]:
        user = (grant.workspace, grant.user)
        if self._total + amount > self._most:
            raise Overloaded(f"The server has too many {self._what}. Try later.")
        if grant.role != "owner" and self._each[user] + amount > self._most_each:
            raise Overloaded(f"{grant.user!r} has too many {self._what}. Try later.")
        self._total += amount
        self._each[user] += amount
        try:
            yield
        finally:
            self._total -= amount
            self._each[user] -= amount
            if not self._each[user]:
                del self._each[user]
