import random
from itertools import product

import pytest

from callboard.domain.errors import InvalidInput
from callboard.harness.recall import Embedder, Index, postings, rank
from callboard.harness.recall.words import terms
from callboard.store.batch import Batch
from callboard.store.disk import LmdbDisk
from callboard.store.store import Store

MESSAGES = [
    "The deployments failed because getUserById timed out.",
    "My daughter is allergic to peanuts.",
    "数据库连接超时了",
    "We met at the Café Zürich.",
    "パスワードを忘れました",
    "मुझे किताब चाहिए",
    "Сервер упал ночью",
]
PARAPHRASE = "Which food must our child avoid?"


@pytest.fixture
def store(tmp_path):
    store = Store(LmdbDisk(tmp_path / "store"))
    store.attach(lambda: None)
    yield store
    store.disk.close()


@pytest.fixture(scope="module")
def embedder():
    return Embedder()


def commit(store, change, *arguments):
    """Returns the bytes written."""
    batch = Batch()
    change(batch, *arguments)
    store.submit(batch)
    group = store.take()
    store.disk.commit(group.changes, group.drops)
    store.committed(group)
    return sum(len(value or b"") for value in batch.changes.values())


def indexed(store, texts, embedder=None, prefix=b"i"):
    index = Index(store, prefix, embedder)
    commit(store, index.add, list(enumerate(texts, 1)), embedder and embedder.embed(texts))
    return index


@pytest.mark.parametrize(
    ("query", "position"),
    [
        ("why did the deployment fail?", 0),
        ("get_user_by_id", 0),
        ("user id", 0),
        ("PEANUT", 1),
        ("数据库", 2),
        ("cafe zurich", 3),
        ("パスワード", 4),
        ("किताब", 5),
        ("сервер", 6),
    ],
)
def test_words_match_across_endings_case_accents_identifiers_and_scripts(store, query, position):
    assert rank(query, MESSAGES, 5) == [position]
    assert indexed(store, MESSAGES).search(query, limit=5) == [position + 1]


@pytest.mark.parametrize("query", ["", "what is it that we did?", "volcano", "\ud800 _"])
def test_a_query_that_shares_no_telling_word_finds_nothing(store, query):
    assert indexed(store, MESSAGES).search(query, limit=5) == []


def test_a_rare_word_outranks_a_common_one_and_newer_wins_a_tie(store):
    index = indexed(store, ["kernel panic", *["kernel build"] * 3000])
    assert index.search("kernel panic", limit=3) == [1]
    assert index.search("kernel", limit=2) == [3001, 3000]
    assert index.search("kernel", before=2990, limit=2) == [2989, 2988]


@pytest.mark.parametrize("seed", range(3))
def test_every_holder_of_a_term_is_found_however_the_documents_arrived(store, seed, monkeypatch):
    monkeypatch.setattr(postings, "NODE_POSTINGS", 300)
    rng, index, holders = random.Random(seed), Index(store, b"i"), {}
    numbers = sorted(rng.sample(range(1, 10_000), 1500))
    while numbers:
        size = rng.choice([1, 2, 30, 300])
        documents = [(n, [f"w{rng.randrange(400)}" for _ in range(8)]) for n in numbers[:size]]
        commit(store, index.add, [(n, " ".join(["common", *words])) for n, words in documents])
        assert index.indexed_through() == documents[-1][0]
        for number, words in documents:
            for word in words:
                holders.setdefault(word, set()).add(number)
        numbers = numbers[size:]
    for word, expected in holders.items():
        before = rng.randrange(12_000)
        found = index.search(word, before=before, limit=200)
        assert sorted(found) == sorted(number for number in expected if number < before)


def test_an_index_is_small_keeps_to_its_prefix_and_holds_no_words(store):
    index = indexed(store, MESSAGES, prefix=b"a")
    assert Index(store, b"b").search("peanuts", limit=1) == []
    stored = b"".join(key + value for key, value in store.scan(b"a"))
    assert len(stored) < 600
    assert b"peanut" not in stored
    commit(store, Batch.drop, b"a")
    assert (index.indexed_through(), index.search("peanuts", limit=1)) == (0, [])


def test_one_more_document_rewrites_little_of_a_large_index(store):
    def text(number):
        return " ".join(f"w{number}x{word}" for word in range(20))

    index = indexed(store, [text(number) for number in range(3000)])
    written = [commit(store, index.add, [(n, text(n))]) for n in range(3001, 3101)]
    assert sum(written) / len(written) < 24_000


def test_documents_out_of_order_are_refused(store):
    index = indexed(store, MESSAGES)
    for numbers in ([7], [9, 8], [2**28]):
        with pytest.raises(ValueError, match="must increase"):
            index.add(Batch(), [(number, "x") for number in numbers])


def test_a_paraphrase_with_no_word_in_common_is_found_and_the_unrelated_is_not(store, embedder):
    chores = product(
        ["Review", "Rename", "Revert", "Profile", "Document"],
        ["parser", "cache", "login form", "invoice export", "scheduler", "installer"],
        ["today", "before the release", "on staging", "after lunch", "next sprint"],
    )
    index = indexed(store, [MESSAGES[1], *(" ".join(chore) for chore in chores)], embedder)
    assert not set(terms(PARAPHRASE)) & set(terms(MESSAGES[1]))
    vector, unrelated = embedder.embed([PARAPHRASE, "How tall is Mount Everest?"])
    assert index.search(PARAPHRASE, limit=5) == []
    assert index.search(PARAPHRASE, vector, limit=5) == [1]
    assert index.search("How tall is Mount Everest?", unrelated, limit=5) == []


def test_vectors_added_one_by_one_are_all_found_before_any_number(store, embedder):
    texts = [f"{colour} {thing}" for colour in ("red", "old") for thing in ("car", "soup", "law")]
    index, vectors = Index(store, b"i", embedder), embedder.embed(texts)
    for number, vector in enumerate(vectors, 1):
        commit(store, index.add, [(number, "")], [vector])
    for number, vector in enumerate(vectors, 1):
        assert index.search("", vector, limit=1) == [number]
        assert all(found < number for found in index.search("", vector, before=number, limit=9))


def test_documents_without_this_models_vectors_are_found_by_words_until_backfilled(store, embedder):
    vectors, [vector] = embedder.embed(MESSAGES), embedder.embed([PARAPHRASE])
    indexed(store, MESSAGES[:2])
    index = Index(store, b"i", embedder)
    commit(store, index.add, [(3, MESSAGES[2])], vectors[2:3])
    assert (index.embedded_through(), index.search("peanuts", vector, limit=5)) == (0, [2])
    commit(store, index.backfill, [1, 2, 3], vectors[:3])
    assert (index.embedded_through(), index.search(PARAPHRASE, vector, limit=5)) == (3, [2])

    rows = len(list(store.scan(b"i")))
    other = Index(store, b"i", Embedder("another/model"))
    assert (other.embedded_through(), other.search("peanuts", vector, limit=5)) == (0, [2])
    commit(store, other.backfill, [1, 2, 3], vectors[:3])
    assert (index.embedded_through(), len(list(store.scan(b"i")))) == (0, rows)


def test_a_model_loads_from_a_folder_and_a_wrong_folder_is_named(embedder, tmp_path):
    [expected] = embedder.embed(["hello"])
    [vector] = Embedder(embedder._model.model._model_dir).embed(["hello"])
    assert vector @ expected == pytest.approx(1, abs=1e-4)
    with pytest.raises(InvalidInput, match="does not exist"):
        Embedder(tmp_path / "none")
    with pytest.raises(InvalidInput, match="Cannot load"):
        Embedder(tmp_path).embed(["hello"])
