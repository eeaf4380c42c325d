"""Finding the nearest vectors: by the signs of all of them, then exactly among the best of those.

The signs of a vector are a thirty-second of its size, and comparing two takes a few instructions.
They are kept in blocks that merge like the digits of a binary counter. A merged block takes the
key of the older one, so a reader that goes from new to old misses nothing to a commit in between.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np
from msgspec.msgpack import Decoder
from numpy.typing import NDArray

from callboard.harness.recall.embedder import Vector
from callboard.store import keys
from callboard.store.batch import Batch
from callboard.store.store import Store

BLOCK_VECTORS: Final = 4096
CANDIDATES: Final = 96

_view: Final = Decoder(memoryview)
_block: Final = Decoder(tuple[memoryview, memoryview])

Block = tuple[NDArray[np.uint32], NDArray[np.uint64]]
"""Document numbers, and their signs with one row for each 64 dimensions."""


class Vectors:
    def __init__(self, store: Store, prefix: bytes) -> None:
        self._store = store
        self._blocks = prefix + b"b"
        self._exact = prefix + b"e"

    def add(self, batch: Batch, numbers: Sequence[int], vectors: Sequence[Vector]) -> None:
        matrix = np.asarray(vectors, np.float32)
        largest = np.abs(matrix).max(axis=1, keepdims=True).clip(1e-9)
        for number, row in zip(numbers, np.rint(matrix / largest * 127), strict=True):
            batch.put(self._exact + keys.number(number), row.astype(np.int8).tobytes())
        held, signs = np.array(numbers, np.uint32), _signs(matrix)
        for key, value in self._store.scan(self._blocks, reverse=True):
            older, older_signs = _decode(value)
            if len(older) >= 2 * len(held) or len(older) >= BLOCK_VECTORS:
                break
            held, signs = np.hstack([older, held]), np.hstack([older_signs, signs])
            batch.delete(key)
        batch.put(self._blocks + keys.number(int(held[0])), (held.tobytes(), signs.tobytes()))

    def nearest(self, vector: Vector, before: int, least: float, limit: int) -> list[int]:
        """The documents whose cosine to the unit `vector` is at least `least`, nearest first."""
        wanted = _signs(vector[None])
        numbers, distances = [], []
        for _, value in self._store.scan(self._blocks, stop=keys.number(before), reverse=True):
            held, signs = _decode(value)
            end = held.searchsorted(before) if held[-1] >= before else len(held)
            numbers.append(held[:end].copy())
            distances.append(np.bitwise_count(signs[:, :end] ^ wanted).sum(0, np.uint16))
        if not numbers:
            return []
        near = _lowest(np.concatenate(distances), max(CANDIDATES, 2 * limit))
        rows = {
            number: row
            for number in sorted(np.concatenate(numbers)[near].tolist(), reverse=True)
            if (row := self._store.get(self._exact + keys.number(number), _view))
        }
        matrix = np.frombuffer(b"".join(rows.values()), np.int8).reshape(-1, len(vector))
        exact = matrix.astype(np.float32)
        cosines = exact @ vector / np.linalg.norm(exact, axis=1).clip(1e-9)
        found = list(rows)
        order = np.argsort(-cosines, kind="stable")[:limit]
        return [found[position] for position in order if cosines[position] >= least]


def _lowest(distances: NDArray[np.uint16], count: int) -> NDArray[np.intp]:
    """Partitioning the values alone is several times as fast as `argpartition`."""
    count = min(count, len(distances))
    near = np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])
    return near[np.argsort(distances[near], kind="stable")[:count]]


def _signs(matrix: Vector) -> NDArray[np.uint64]:
    bits = np.zeros((len(matrix), -(-matrix.shape[1] // 64) * 64), bool)
    bits[:, : matrix.shape[1]] = matrix > 0
    return np.packbits(bits, axis=1).view(np.uint64).T


def _decode(value: bytes) -> Block:
    numbers, signs = _block.decode(value)
    held = np.frombuffer(numbers, np.uint32)
    return held, np.frombuffer(signs, np.uint64).reshape(-1, len(held))
