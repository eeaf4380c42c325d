"""A search index under one key prefix of the store. It holds hashes and vectors, and no text."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Final

from msgspec import Struct
from msgspec.msgpack import Decoder
from msgspec.structs import replace

from callboard.harness.recall.embedder import Embedder, Vector
from callboard.harness.recall.lexical import best, query_terms, weights
from callboard.harness.recall.postings import MAX_NUMBER, Postings
from callboard.store import keys
from callboard.store.batch import Batch
from callboard.store.store import Store

if TYPE_CHECKING:
    from callboard.harness.recall.vectors import Vectors

_RANK_OFFSET: Final = 10


class _Progress(Struct, frozen=True, array_like=True):
    """Every document up to `embedded` has a vector made by `model`."""

    documents: int = 0
    indexed: int = 0
    embedded: int = 0
    model: bytes = b""


_progress: Final = Decoder(_Progress)


class Index:
    """Documents are numbered from 1 upwards, with gaps if need be.

    An index keeps nothing in memory and may be used from any thread. `add` and `backfill` build on
    what is on disk, so call either of them again only once the last batch is there.
    """

    __slots__ = ("_embedder", "_model", "_postings", "_prefix", "_store")

    def __init__(self, store: Store, prefix: bytes, embedder: Embedder | None = None) -> None:
        self._store = store
        self._prefix = prefix
        self._embedder = embedder
        self._model = keys.digest(embedder.name)[:6] if embedder else b""
        self._postings = Postings(store, prefix + b"p")

    def indexed_through(self) -> int:
        """The number of the last document, or 0."""
        return self._read().indexed

    def embedded_through(self) -> int:
        """The documents after this number, up to `indexed_through`, wait for `backfill`."""
        return self._embedded(self._read())

    def add(
        self,
        batch: Batch,
        documents: Sequence[tuple[int, str]],
        vectors: Sequence[Vector] | None = None,
    ) -> None:
        """While earlier documents wait for `backfill`, these join them, vectors or not."""
        if not documents:
            return
        progress = self._read()
        numbers = [number for number, _ in documents]
        _check_order(numbers, progress.indexed, MAX_NUMBER)
        if vectors is not None and self._embedded(progress) == progress.indexed:
            progress = self._embed(batch, progress, numbers, vectors)
        self._postings.add(batch, [(number, weights(text)) for number, text in documents])
        count = progress.documents + len(numbers)
        batch.put(self._prefix + b"n", replace(progress, documents=count, indexed=numbers[-1]))

    def backfill(self, batch: Batch, numbers: Sequence[int], vectors: Sequence[Vector]) -> None:
        """Give vectors to the next documents after `embedded_through`. Drops another model's."""
        if numbers:
            progress = self._read()
            _check_order(numbers, self._embedded(progress), progress.indexed)
            batch.put(self._prefix + b"n", self._embed(batch, progress, numbers, vectors))

    def search(
        self,
        query: str,
        query_vector: "Vector | None" = None,
        *,
        before: int | None = None,
        limit: int,
    ) -> list[int]:
        """The numbers of the documents that bear on the query, best first."""
        progress = self._read()
        before = progress.indexed + 1 if before is None else min(before, progress.indexed + 1)
        if before <= 1 or limit <= 0:
            return []
        found = self._postings.find(
            query_terms(query), progress.documents, progress.indexed, before
        )
        if query_vector is None or self._embedder is None or not self._embedded(progress):
            return best(found, limit)
        least = self._embedder.least_related
        by_meaning = self._vectors().nearest(query_vector, before, least, limit)
        return _fuse(by_meaning, best(found, limit))[:limit]

    def _read(self) -> _Progress:
        return self._store.get(self._prefix + b"n", _progress) or _Progress()

    def _embedded(self, progress: _Progress) -> int:
        return progress.embedded if progress.model == self._model else 0

    def _vectors(self) -> "Vectors":
        from callboard.harness.recall.vectors import Vectors  # It needs numpy.

        return Vectors(self._store, self._prefix + b"v" + self._model)

    def _embed(
        self, batch: Batch, progress: _Progress, numbers: Sequence[int], vectors: Sequence[Vector]
    ) -> _Progress:
        if self._embedder is None or len(vectors) != len(numbers):
            raise ValueError("Vectors need an embedder, and there must be one for each document.")
        if progress.model not in (b"", self._model):
            batch.drop(self._prefix + b"v" + progress.model)
        self._vectors().add(batch, numbers, vectors)
        return replace(progress, embedded=numbers[-1], model=self._model)


def _check_order(numbers: Sequence[int], after: int, most: int) -> None:
    if numbers[-1] > most or any(a >= b for a, b in pairwise([after, *numbers])):
        raise ValueError(f"Document numbers must increase, from {after + 1:,} to at most {most:,}.")


def _fuse(*rankings: list[int]) -> list[int]:
    """Reciprocal rank fusion. The first ranking wins a tie."""
    scores: dict[int, float] = {}
    for ranking in rankings:
        for place, number in enumerate(ranking):
            scores[number] = scores.get(number, 0.0) + 1 / (_RANK_OFFSET + place)
    return sorted(scores, key=scores.__getitem__, reverse=True)
