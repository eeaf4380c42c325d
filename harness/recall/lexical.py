"""Ranking by words, after BM25, within a fixed amount of work."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from heapq import nlargest
from math import log, sqrt
from typing import Final

from callboard.harness.recall.words import terms

MAX_DOCUMENT_CHARS: Final = 100_000
MAX_QUERY_CHARS: Final = 2_000
MAX_QUERY_TERMS: Final = 32
MAX_WEIGHT: Final = 15
CANDIDATES: Final = 256
USUAL_TERMS: Final = 24
LEAST_SHARE_OF_BEST: Final = 0.3


def weights(text: str) -> dict[str, int]:
    """BM25's term-frequency part, from 1 to `MAX_WEIGHT`.

    Length counts against a fixed one, so that a weight never changes, and by its square root,
    because messages differ in length far more than the documents that BM25 was made for.
    """
    found = terms(_ends(text, MAX_DOCUMENT_CHARS))
    damping = 1.2 * (0.25 + 0.75 * sqrt(len(found) / USUAL_TERMS))
    return {
        term: round(MAX_WEIGHT * count / (count + damping)) or 1
        for term, count in Counter(found).items()
    }


def query_terms(query: str) -> list[str]:
    """Of a long query the longest terms, which tend to be the rare ones."""
    distinct = dict.fromkeys(terms(_ends(query, MAX_QUERY_CHARS)))
    return sorted(distinct, key=len, reverse=True)[:MAX_QUERY_TERMS]


def rarity(holders: float, documents: int) -> float:
    return log(1 + (max(documents - holders, 0) + 0.5) / (holders + 0.5))


def best(postings: Iterable[tuple[float, Mapping[int, int]]], limit: int) -> list[int]:
    """Rank documents, given each term's rarity and its weight in the documents that hold it.

    The rarest terms name the candidates; the others only add to their scores. Newer wins a tie.
    """
    scores: dict[int, float] = {}
    for worth, holders in sorted(postings, key=lambda posting: -posting[0]):
        for number in holders if len(scores) < CANDIDATES else holders.keys() & scores.keys():
            scores[number] = scores.get(number, 0.0) + worth * holders[number]
    top = nlargest(limit, zip(scores.values(), scores, strict=True))
    return [number for score, number in top if score >= top[0][0] * LEAST_SHARE_OF_BEST]


def rank(query: str, texts: Sequence[str], limit: int) -> list[int]:
    """The positions of the texts that match, best first. For a few texts that have no index."""
    wanted = query_terms(query)
    weighed = [weights(text) for text in texts] if wanted else []
    postings = [
        {n: each[term] for n, each in enumerate(weighed) if term in each} for term in wanted
    ]
    return best([(rarity(len(holders), len(texts)), holders) for holders in postings], limit)


def _ends(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[: max_chars // 2]} {text[-max_chars // 2 :]}"
