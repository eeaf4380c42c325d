import subprocess
import sys

import lmdb
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard import StoreError
from callboard.store import keys
from callboard.store.batch import Batch
from callboard.store.disk import LmdbDisk
from callboard.store.store import FORMAT_VERSION, Store
from callboard.store.writer import Writer
from callboard.supervision import Child, Supervisor, System
from tests.support import Script, ask

pytestmark = pytest.mark.anyio

NUMBER = msgspec.msgpack.Decoder(int)


class Counted(LmdbDisk):
    commits = 0
    failing = False

    def commit(self, changes, drops):
        if self.failing:
            self.failing = False
            raise StoreError("No space.")
        self.commits += 1
        super().commit(changes, drops)


def batch_of(key, value):
    (batch := Batch()).put(key, value)
    return batch


@pytest.fixture
def disk(tmp_path):
    disk = Counted(tmp_path / "store")
    yield disk
    disk.close()


def writing(store):
    children = [Child("writer", lambda: Writer(store))]
    return System(on_crash=lambda *_: None).running(Child("root", lambda: Supervisor(children)))


async def test_batches_share_a_commit_and_keep_their_order(disk):
    async with writing(store := Store(disk)):
        promises = [store.submit(batch_of(b"k", n)) for n in range(1_000)]
        assert store.get(b"k", NUMBER) is None
        for promise in promises:
            await promise
        assert (store.get(b"k", NUMBER), disk.commits) == (999, 1)


async def test_a_failed_commit_rejects_all_that_is_behind_it(disk):
    async with writing(store := Store(disk)):
        disk.failing = True
        first, behind = store.submit(batch_of(b"a", 1)), []
        first.on_settled(lambda _: behind.append(store.submit(batch_of(b"b", 2))))
        for promise in (first, None):
            with pytest.raises(StoreError, match="No space"):
                await (promise or behind[0])
        assert list(store.scan(b"")) == []


def test_a_value_that_cannot_be_encoded_never_reaches_the_writer():
    with pytest.raises(OverflowError):
        batch_of(b"k", 10**20)


def test_scans_agree_with_a_sorted_list(disk):
    parts = st.lists(st.sampled_from([b"\0", b"a", b"\xff"]), min_size=1, max_size=5).map(b"".join)
    store = Store(disk)

    @given(st.sets(parts, max_size=80), parts, st.booleans())
    def check(present, prefix, reverse):
        disk.commit({}, [b"\0", b"a", b"\xff"])
        disk.commit(dict.fromkeys(present, b"v"), [])
        found = [key for key, _ in store.scan(prefix[:2], reverse=reverse)]
        assert found == sorted((k for k in present if k.startswith(prefix[:2])), reverse=reverse)

    check()


def test_a_newer_format_is_refused(disk):
    disk.commit({keys.FORMAT: msgspec.msgpack.encode(FORMAT_VERSION + 1)}, [])
    with pytest.raises(StoreError, match="Upgrade Callboard"):
        Store(disk)


def test_another_programs_database_is_refused(tmp_path):
    with lmdb.open(str(tmp_path)) as other, other.begin(write=True) as transaction:
        transaction.put(b"theirs", b"data")
    with pytest.raises(StoreError, match="not Callboard's"):
        Store(LmdbDisk(tmp_path))


async def test_a_file_that_is_no_store_gets_a_clear_error(opened):
    (opened.data / "store").mkdir(parents=True)
    (opened.data / "store" / "data.mdb").write_bytes(b"junk" * 5_000)
    with pytest.raises(StoreError, match="Cannot open the store"):
        async with opened():
            pass


async def test_another_process_can_read_beside_the_runtime(opened):
    program = (
        "import sys, pathlib\n"
        "from callboard.store import catalog, directory\n"
        "with directory.read_only(pathlib.Path(sys.argv[1])) as store:\n"
        "    print(next(catalog.Catalog(store, 'default').logs()).summary)"
    )
    async with opened(Script("Seen.")) as runtime:
        await ask(await runtime.conversation("c"))
        assert subprocess.check_output([sys.executable, "-c", program, opened.data]) == b"Seen.\n"


def test_commits_never_make_python_rebuild_its_table_of_interned_strings(tmp_path):
    program = """if True:
        import pathlib, sys, tracemalloc
        from callboard.store.disk import LmdbDisk
        disk = LmdbDisk(pathlib.Path(sys.argv[1]))
        disk.commit({b"key": b"value"}, [])
        tracemalloc.start()
        for _ in range(20_000):
            disk.commit({}, [])
        print(tracemalloc.get_traced_memory()[1])
    """
    assert int(subprocess.check_output([sys.executable, "-c", program, tmp_path])) < 50_000
