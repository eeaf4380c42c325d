"""Which documents hold which term: a buffered trie in the store.

A key per term would dirty a page for every word of every message. Here new postings go to the
root, and a node that outgrows its size hands its largest slices down to its children. So a small
index is one key, an addition rewrites a few nodes, and a look-up reads one node per level.

A node is a sorted array of 64-bit postings: the term's CRC-32, the document's number, its weight.
A node's path is the leading bits of the hashes below it. A posting only ever moves down, so a
reader that goes from the root down, one transaction a node, misses nothing to a commit in between.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Final
from zlib import crc32

from msgspec.msgpack import Decoder

from callboard.harness.recall.lexical import MAX_WEIGHT, rarity
from callboard.store.batch import Batch
from callboard.store.store import Store

MAX_NUMBER: Final = 2**28 - 1
NODE_POSTINGS: Final = 2040  # With their headers, four pages of LMDB.
TERM_POSTINGS: Final = 256
"""A node that overflows keeps only so many postings of a term, the newest."""

_LEVEL_BITS: Final = 3
_TERM: Final = 1 << 32
_view: Final = Decoder(memoryview)


class Postings:
    def __init__(self, store: Store, prefix: bytes) -> None:
        self._store = store
        self._prefix = prefix

    def add(self, batch: Batch, documents: Iterable[tuple[int, Mapping[str, int]]]) -> None:
        postings = [
            _first_of(term) | number << 4 | weight
            for number, weights in documents
            for term, weight in weights.items()
        ]
        if postings:
            self._insert(batch, 0, 0, postings)

    def find(
        self, terms: Iterable[str], documents: int, through: int, before: int
    ) -> Iterator[tuple[float, dict[int, int]]]:
        """For each term, its rarity, and its weight in its newest documents before `before`."""
        nodes: dict[tuple[int, int], Sequence[int]] = {}
        for first in map(_first_of, terms):
            found: list[int] = []
            holders, oldest, bits = 0, through, 0
            while len(found) < TERM_POSTINGS:
                place = bits, first >> 64 - bits
                if (node := nodes.get(place)) is None:
                    node = nodes[place] = self._read(*place)
                if not node:
                    break
                start = bisect_left(node, first)
                if (end := bisect_left(node, first + _TERM, start)) > start:
                    holders += end - start
                    oldest = node[start] - first >> 4
                    end = bisect_left(node, first + (before << 4), start, end)
                    found += node[max(start, end - TERM_POSTINGS + len(found)) : end]
                bits += _LEVEL_BITS
            # Of a common term only the newest stretch was seen; take the rest to be as dense.
            share = 1 if holders < TERM_POSTINGS else through / max(through - oldest + 1, 1)
            weights = {posting >> 4 & MAX_NUMBER: posting & MAX_WEIGHT for posting in found}
            yield rarity(holders * share, documents), weights

    def _insert(self, batch: Batch, bits: int, path: int, postings: list[int]) -> None:
        postings += self._read(bits, path)
        postings.sort()
        if len(postings) > NODE_POSTINGS:
            postings = _newest_of_each_term(postings)
        if len(postings) > NODE_POSTINGS:
            # Several terms are here, so their hashes have bits left to tell them apart.
            children = range(path << _LEVEL_BITS, (path + 1 << _LEVEL_BITS) + 1)
            below = bits + _LEVEL_BITS
            edges = [bisect_left(postings, child << 64 - below) for child in children]
            slices = {
                c: postings[a:b] for c, (a, b) in zip(children, pairwise(edges), strict=False)
            }
            while sum(map(len, slices.values())) > NODE_POSTINGS:
                child = max(slices, key=lambda child: len(slices[child]))
                self._insert(batch, below, child, slices.pop(child))
            # An empty node would end every look-up here, so it keeps a posting of no term.
            postings = [posting for kept in slices.values() for posting in kept] or [0]
        batch.put(self._key(bits, path), array("Q", postings).tobytes())

    def _read(self, bits: int, path: int) -> Sequence[int]:
        node = self._store.get(self._key(bits, path), _view)
        return () if node is None else node.cast("Q")

    def _key(self, bits: int, path: int) -> bytes:
        return self._prefix + (1 << bits | path).to_bytes(5)


def _first_of(term: str) -> int:
    """The lowest posting that the term can have. Zero is left for the posting of no term."""
    return (crc32(term.encode()) or 1) * _TERM


def _newest_of_each_term(postings: list[int]) -> list[int]:
    """A term with too many postings must cover one of the sampled positions."""
    for first in {posting & -_TERM for posting in postings[::TERM_POSTINGS]}:
        start, end = bisect_left(postings, first), bisect_left(postings, first + _TERM)
        del postings[start : max(start, end - TERM_POSTINGS)]
    return postings
