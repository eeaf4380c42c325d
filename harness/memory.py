"""What an agent can reach beyond its window: older messages, and the facts that it kept."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Final, TypeVar

from callboard.domain.agent import Profile
from callboard.domain.conversation import Message
from callboard.domain.errors import Overloaded
from callboard.domain.history import AssistantMessage, HistoryItem, UserMessage
from callboard.domain.text import clip
from callboard.domain.thread import heard, is_partial
from callboard.store import rows
from callboard.store.journal import Journal
from callboard.store.keys import digest
from callboard.store.shelf import Shelf
from callboard.supervision import System

if TYPE_CHECKING:
    from callboard.harness.recall import Embedder, Vector

T = TypeVar("T")

MAX_FACT_CHARS: Final = 2_000
MAX_FACTS: Final = 10_000
FACTS_SHOWN: Final = 20
MESSAGES_RECALLED: Final = 5
MAX_UNINDEXED_SEARCHED: Final = 1_000


def shown(message: Message, max_chars: int) -> str:
    speaker = message.agent or message.author or "user"
    when = f"{message.at:%Y-%m-%d %H:%M}"
    return f"#{message.seq} {speaker} ({when} UTC): {clip(message.text, max_chars)}"


def embedded(embedder: "Embedder | None", texts: Sequence[str]) -> "list[Vector] | None":
    """Blocks. If the model cannot be loaded or run, recall goes on by words alone."""
    if embedder is None:
        return None
    try:
        return embedder.embed(texts)
    except Exception as error:  # noqa: BLE001 - a download or ONNX can fail in any way
        logging.getLogger("callboard.recall").warning("Cannot embed text: %r", error)
        return None


class Memory:
    """Messages are always the conversation's own. Facts are those of the agent's `memory_scope`."""

    __slots__ = ("_embedder", "_facts", "_journal", "_shelf", "_system", "_wide")

    def __init__(
        self,
        shelf: Shelf,
        agent: Profile,
        system: System,
        embedder: "Embedder | None",
        journal: Journal | None,
    ) -> None:
        self._shelf = shelf
        self._system = system
        self._embedder = embedder
        self._journal = journal
        self._wide = agent.memory_scope != "conversation"
        owner = agent.name if agent.memory_scope == "agent" else None
        self._facts = shelf.keys.workspace.facts(owner) if self._wide else shelf.keys.facts

    def page(self, before: int | None, limit: int) -> list[Message]:
        return list(islice(self._shelf.messages(0, before, reverse=True), limit))[::-1]

    async def search(self, query: str, before: int | None, limit: int) -> list[Message]:
        return await self._in_thread(
            lambda: self._search(query, self._vector(query), before, limit)
        )

    async def remember(self, text: str) -> None:
        """It is stored with the call's result, and erased with this conversation."""
        assert self._journal is not None
        keys = self._shelf.keys
        count, vector = await self._in_thread(
            lambda: (sum(1 for _ in self._shelf.store.scan(self._facts)), self._vector(text))
        )
        if count >= MAX_FACTS:
            raise Overloaded(f"Not kept: the memory already holds {MAX_FACTS:,} facts.")
        fact = rows.Fact(text, self._system.source.now())
        if vector is not None and self._embedder is not None:
            fact = rows.Fact(text, fact.at, self._embedder.name, vector.tobytes())
        key = self._facts + digest(keys.id + text)
        self._journal.put(key, fact)
        if self._wide:
            self._journal.put(keys.facts_elsewhere + key, None)

    async def recall(
        self, task: str, history: Sequence[HistoryItem]
    ) -> tuple[list[str], list[Message]]:
        """The facts that bear on the task, and such messages as the history no longer holds."""
        facts = list(islice(self._shelf.store.scan(self._facts), FACTS_SHOWN + 1))
        if len(facts) <= FACTS_SHOWN and not is_partial(history):
            return _texts(sorted((rows.FACT.decode(v) for _, v in facts), key=_age)), []
        return await self._in_thread(partial(self._recall, task, list(history)))

    def _recall(self, task: str, history: list[HistoryItem]) -> tuple[list[str], list[Message]]:
        vector = self._vector(task)
        older: list[Message] = []
        if is_partial(history):
            visible = {
                each.text for each in history if isinstance(each, UserMessage | AssistantMessage)
            }
            newest_first = self._shelf.messages(reverse=True)
            hidden = (
                m for m in newest_first if m.text not in visible and heard(m).text not in visible
            )
            if (newest := next(hidden, None)) is not None:
                older = self._search(task, vector, newest.seq + 1, MESSAGES_RECALLED)
        return self._best_facts(task, vector), sorted(older, key=lambda message: message.seq)

    def _search(
        self, query: str, vector: "Vector | None", before: int | None, limit: int
    ) -> list[Message]:
        from callboard.harness.recall import Index, rank

        shelf = self._shelf
        index = Index(shelf.store, shelf.keys.search_index, self._embedder)
        unindexed = shelf.messages(index.indexed_through(), before, reverse=True)
        tail = list(islice(unindexed, MAX_UNINDEXED_SEARCHED))
        recent = [tail[at].seq for at in rank(query, [each.text for each in tail], limit)]
        best = _merged(index.search(query, vector, before=before, limit=limit), recent)
        return list(filter(None, map(shelf.message, best[:limit])))

    def _best_facts(self, task: str, vector: "Vector | None") -> list[str]:
        from callboard.harness.recall import rank

        facts = [rows.FACT.decode(value) for _, value in self._shelf.store.scan(self._facts)]
        facts.sort(key=_age, reverse=True)
        by_words = rank(task, [fact.text for fact in facts], FACTS_SHOWN)
        by_meaning: list[int] = []
        if vector is not None and self._embedder is not None:
            import numpy as np

            name, least = self._embedder.name, self._embedder.least_related
            cosines = {
                at: float(np.frombuffer(fact.vector, np.float32) @ vector)
                for at, fact in enumerate(facts)
                if fact.model == name
            }
            by_meaning = sorted(
                (at for at in cosines if cosines[at] > least), key=lambda at: -cosines[at]
            )
        # The newest facts fill what room the related ones leave.
        best = list(dict.fromkeys(chain(_merged(by_meaning, by_words), range(len(facts)))))
        return _texts(sorted((facts[at] for at in best[:FACTS_SHOWN]), key=_age))

    def _vector(self, text: str) -> "Vector | None":
        vectors = embedded(self._embedder, [text])
        return None if vectors is None else vectors[0]

    async def _in_thread(self, function: Callable[[], T]) -> T:
        return await self._system.executor.run(function, "runtime")


def _merged(first: list[int], second: list[int]) -> list[int]:
    """One from each ranking in turn."""
    both = chain.from_iterable(zip_longest(first, second))
    return list(dict.fromkeys(each for each in both if each is not None))


def _age(fact: rows.Fact) -> float:
    return fact.at


def _texts(facts: Iterable[rows.Fact]) -> list[str]:
    return list(dict.fromkeys(fact.text for fact in facts))
