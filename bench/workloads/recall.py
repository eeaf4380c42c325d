"""Recall in long conversations. Needs the `recall` extra.

The messages are sentences from the standard library's docstrings. Those past the first 10,000
repeat them, with the vectors shuffled by dimension, which costs a search the same as new ones.
"""

import ast
import random
import sysconfig
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from types import ModuleType

from bench.report import Report, pick
from bench.runner import Bench, Figures
from callboard.harness.recall import Embedder, Index
from callboard.harness.recall.words import terms
from callboard.store.batch import Batch
from callboard.store.disk import LmdbDisk
from callboard.store.store import Store

MOST_EMBEDDED = 10_000
PER_BATCH = 100
# Written by a model, like their paraphrases.
PLANTED = {
    "My daughter is allergic to peanuts.": "Which food must our child avoid?",
    "The flight to Lisbon leaves at dawn.": "When does my plane for Portugal depart?",
    "We cannot afford more than 300 dollars.": "What is the spending limit?",
    "Our puppy chewed through the sofa.": "Did a dog damage any furniture?",
    "The physician prescribed antibiotics.": "What medicine did my doctor give me?",
    "Passwords are hashed before we save them.": "How do login credentials get stored securely?",
    "The program crashes when RAM runs out.": "application dies from memory exhaustion",
    "Delete temporary files once the job ends.": "clean up scratch data after a task finishes",
}


def sentences(count: int) -> list[str]:
    found: dict[str, None] = {}
    for path in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
        if {"site-packages", "test", "tests"}.isdisjoint(path.parts):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                    parts = " ".join((ast.get_docstring(node) or "").split()).split(". ")
                    found |= {part[:200]: None for part in parts if len(part) > 30}
        if len(found) >= count:
            break
    return random.Random(0).sample(list(found), count)


def median_ms(calls: list[partial]) -> float:
    times_s = []
    for call in calls:
        began = perf_counter()
        call()
        times_s.append(perf_counter() - began)
    return median(times_s) * 1e3


async def probe(driver: ModuleType, data: Path, sizes: list[int]) -> Figures:
    disk, embedded = LmdbDisk(data), min(MOST_EMBEDDED, max(sizes))
    store, embedder = Store(disk), Embedder()
    index = Index(store, b"i", embedder)
    texts = sentences(embedded + 200)
    texts, queries = [*PLANTED, *texts[len(PLANTED) : embedded]], texts[embedded:]
    embedder.embed(["Load the model."])
    began = perf_counter()
    vectors = embedder.embed(texts)
    figures = {"messages embedded/s": embedded / (perf_counter() - began)}
    figures["embedding a query, ms"] = median_ms([partial(embedder.embed, [q]) for q in queries])
    asked = list(zip(queries, embedder.embed(queries), strict=True))
    order = list(range(len(vectors[0])))
    for size in sizes:
        first, adding_s, written = index.indexed_through(), 0.0, 0
        for start in range(first, size, PER_BATCH):
            part = slice(start % embedded, start % embedded + PER_BATCH)
            if start >= embedded:
                random.Random(start).shuffle(order)
            rows, batch = [vector[order] for vector in vectors[part]], Batch()
            began = perf_counter()
            index.add(batch, list(enumerate(texts[part], start + 1)), rows)
            adding_s += perf_counter() - began
            written += sum(len(value or b"") for value in batch.changes.values())
            disk.commit(batch.changes, batch.drops)
        search = partial(index.search, limit=5)
        by_words = median_ms([partial(search, query) for query in queries])
        by_both = median_ms([partial(search, *pair) for pair in asked])
        found = 0
        for number, (message, paraphrase) in enumerate(PLANTED.items(), 1):
            assert not set(terms(message)) & set(terms(paraphrase))
            found += number in search(paraphrase, *embedder.embed([paraphrase]))
        figures |= {
            f"{size:,}: search by words, ms": by_words,
            f"{size:,}: search with meaning, ms": by_both,
            f"{size:,}: paraphrases in the top 5, of {len(PLANTED)}": found,
            f"{size:,}: adding one, us": adding_s / (size - first) * 1e6,
            f"{size:,}: adding one, bytes": written // (size - first),
        }
    return figures


def compare(bench: Bench) -> Report:
    sizes = [200] if bench.quick else [1_000, MOST_EMBEDDED, 100_000]
    ours = [each for each in bench.contenders if each.ours][:1]  # The index uses no event loop.
    figures = {each: bench.probe(__name__, each, sizes=sizes) for each in ours}
    columns = {name: pick(figures, name) for own in figures.values() for name in own}
    return Report("Recall, by the number of messages", ours, columns)
