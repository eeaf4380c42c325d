"""The simulated disk."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from hashlib import sha256

from callboard.store.disk import Changes, Row
from callboard.store.keys import end_of


class MemoryDisk:
    """Holds only what has been synced, and outlives the processes that use it."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._keys: list[bytes] = []

    def get(self, key: bytes) -> bytes | None:
        return self._values.get(key)

    def page(self, start: bytes, stop: bytes, reverse: bool, limit: int) -> tuple[list[Row], bool]:
        low, high = bisect_left(self._keys, start), bisect_left(self._keys, stop)
        if reverse:
            keys = self._keys[max(low, high - limit) : high][::-1]
        else:
            keys = self._keys[low : min(high, low + limit)]
        return [(key, self._values[key]) for key in keys], high - low > limit

    def commit(self, changes: Changes, drops: Sequence[bytes]) -> None:
        keys, values = self._keys, self._values
        for key, value in changes.items():
            if value is not None:
                if key not in values:
                    insort(keys, key)
                values[key] = value
            elif values.pop(key, None) is not None:
                del keys[bisect_left(keys, key)]
        for prefix in drops:
            dropped = slice(bisect_left(keys, prefix), bisect_left(keys, end_of(prefix)))
            for key in keys[dropped]:
                del values[key]
            del keys[dropped]

    def close(self) -> None:
        """The next process finds it as it is."""

    def digest(self) -> str:
        return sha256(b"".join(key + self._values[key] for key in self._keys)).hexdigest()
