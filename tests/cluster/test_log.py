"""The log, its snapshots and the local copy, below any runtime."""

import random
from contextlib import asynccontextmanager

import nats.errors
import pytest
from anyio import to_thread

from callboard import StoreError
from callboard.cluster.copy import Copy
from callboard.cluster.log import Deposed, Log
from callboard.cluster.replica import Replica
from callboard.cluster.snapshots import Snapshot

pytestmark = pytest.mark.anyio

BIG = random.Random(0).randbytes(200_000)


class Owner:
    def __init__(self, cluster, folder):
        folder.mkdir(exist_ok=True)
        self.log = Log(cluster, 0)
        self.copy = Copy(folder, self.log)
        self.replica = Replica(self.log, self.copy)

    async def commit(self, changes, *drops):
        await to_thread.run_sync(self.replica.commit, changes, drops)

    @property
    def rows(self):
        return {key: value for page in self.copy.pages() for key, value in page}


@pytest.fixture
def owning(cluster, tmp_path):
    @asynccontextmanager
    async def owning(name):
        owner = Owner(cluster, tmp_path / name)
        try:
            await owner.log.fence()
            await owner.copy.catch_up(owner.log.last)
            yield owner
        finally:
            owner.replica.close()

    return owning


def on_publish(monkeypatch, cluster, number, mishap):
    """`mishap` stands in for that publish from now, and is given the real one to await."""
    publish, counts = cluster.js.publish, iter(range(1, 10**6))

    async def counted(*args, **kwargs):
        if next(counts) == number:
            return await mishap(lambda: publish(*args, **kwargs))
        return await publish(*args, **kwargs)

    monkeypatch.setattr(cluster.js, "publish", counted)


async def lose_the_ack(publish):
    await publish()
    raise nats.errors.TimeoutError


async def lose_the_message(_publish):
    raise nats.errors.TimeoutError


async def test_a_deposed_owner_commits_nothing_more(owning):
    async with owning("old") as old:
        await old.commit({b"a": b"1", b"big": BIG})
        async with owning("new") as new:
            for _ in range(2):
                with pytest.raises(StoreError, match="Another worker has taken shard 0"):
                    await old.commit({b"b": b"2"})
            assert old.rows == new.rows == {b"a": b"1", b"big": BIG}
            assert (old.log.current, new.log.current) == (False, True)


@pytest.mark.parametrize("trimmed", [False, True])
async def test_an_idle_owner_finds_out_that_it_is_deposed(owning, trimmed):
    async with owning("old") as old:
        await old.log.confirm()
        async with owning("new") as new:
            if trimmed:
                await new.replica.snapshot()
            with pytest.raises(Deposed):
                await old.log.confirm()


@pytest.mark.parametrize("mishap", [lose_the_ack, lose_the_message])
@pytest.mark.parametrize("number", [1, 2, 4], ids=["fence", "first piece", "later piece"])
async def test_a_publish_without_an_answer_is_stored_once(
    owning, cluster, monkeypatch, mishap, number
):
    on_publish(monkeypatch, cluster, number, mishap)
    async with owning("old") as old:
        await old.commit({b"big": BIG})
        await old.commit({b"a": b"1"})
    async with owning("new") as new:
        assert new.rows == {b"a": b"1", b"big": BIG}


async def test_a_commit_that_landed_just_before_the_fence_is_acknowledged(
    owning, cluster, monkeypatch
):
    async def lose_the_ack_and_the_shard(publish):
        await publish()
        await Log(cluster, 0).fence()
        raise nats.errors.TimeoutError

    async with owning("old") as old:
        on_publish(monkeypatch, cluster, 1, lose_the_ack_and_the_shard)
        await old.commit({b"a": b"1"})
    async with owning("new") as new:
        assert new.rows == {b"a": b"1"}


async def test_a_batch_that_a_fence_cuts_short_is_left_out_whole(owning, cluster, monkeypatch):
    async def fence_first(publish):
        await Log(cluster, 0).fence()
        return await publish()

    async with owning("old") as old:
        on_publish(monkeypatch, cluster, 3, fence_first)
        with pytest.raises(Deposed):
            await old.commit({b"a": b"1", b"big": BIG})
    async with owning("new") as new:
        await new.commit({b"b": b"2"})
    async with owning("third") as third:
        assert third.rows == {b"b": b"2"}


async def test_the_fence_holds_on_a_server_that_lets_a_stale_write_through(
    owning, cluster, monkeypatch
):
    publish = cluster.js.publish
    monkeypatch.setattr(cluster.js, "publish", lambda *args, headers: publish(*args))
    async with owning("old") as old, owning("new") as new:
        with pytest.raises(Deposed):
            await old.commit({b"stale": b"1"})
        await new.log.confirm()
        on_publish(monkeypatch, cluster, 3, lose_the_ack)
        await new.commit({b"big": BIG})
        await new.commit({b"a": b"1"})
    async with owning("third") as third:
        assert third.rows == {b"a": b"1", b"big": BIG}


async def test_commits_during_a_snapshot_are_kept(owning):
    async with owning("old") as old:
        await old.commit({b"a%05d" % n: b"x" for n in range(9000)} | {b"big": BIG})

        def pages():
            for number, page in enumerate(old.copy.pages()):
                old.replica.commit({b"a00000": b"%d" % number, b"z": b"late"}, [b"a08"])
                yield page

        snapshot = Snapshot(old.log, through := old.copy.through)
        await snapshot.upload(pages())
        await snapshot.adopt()
        assert (await old.log.state()).first_seq == through + 1
        async with owning("new") as new:
            assert new.rows == old.rows
            assert len(new.rows) == 8002


async def test_nothing_is_ever_purged_not_even_after_a_failed_upload(owning, cluster, monkeypatch):
    purges = await cluster.nats.subscribe("$JS.API.STREAM.PURGE.>")
    request = cluster.nats.request

    async def no_room(subject, *args, **options):
        if ".M." in subject:
            raise nats.errors.TimeoutError
        return await request(subject, *args, **options)

    async with owning("one") as one:
        await one.commit({b"big": BIG})
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="Cannot store"):
            patch.setattr(cluster.nats, "request", no_room)
            await one.replica.snapshot()
        await one.replica.snapshot()
    state = (await cluster.js.stream_info(f"OBJ_{cluster.bucket(0)}")).state
    assert len(BIG) < state.bytes < 1.1 * len(BIG)
    assert purges.pending_msgs == 0


async def test_a_deposed_owners_snapshot_trims_nothing(owning):
    async with owning("old") as old:
        await old.commit({b"a": b"1"})
        async with owning("new") as new:
            await new.commit({b"b": b"2"})
            await new.replica.snapshot()
            with pytest.raises(Deposed):
                await old.replica.snapshot()
    async with owning("third") as third:
        assert third.rows == {b"a": b"1", b"b": b"2"}


@pytest.mark.parametrize("trimmed", [False, True])
async def test_a_stale_copy_catches_up(owning, trimmed):
    async with owning("one") as one:
        await one.commit({b"a": b"1", b"gone": b"1"})
    async with owning("two") as two:
        await two.commit({b"b": b"2"}, b"go")
        if trimmed:
            await two.replica.snapshot()
    async with owning("one") as one:
        assert one.rows == {b"a": b"1", b"b": b"2"}


@pytest.mark.parametrize("sealed", [True, False])
async def test_a_copy_is_used_again_only_if_it_was_closed_in_good_order(owning, sealed):
    async with owning("one") as one:
        await one.commit({b"a": b"1"})
        one.copy.disk.commit({b"local": b"only"}, ())
        one.copy.close(seal=sealed)
    async with owning("one") as one:
        assert (b"local" in one.rows) == sealed


async def test_a_copy_that_is_ahead_of_the_stream_is_set_aside(owning, cluster, tmp_path, caplog):
    async with owning("one") as one:
        await one.commit({b"lost": b"1"})
    config = (await cluster.js.stream_info(cluster.log(0))).config
    await cluster.js.delete_stream(cluster.log(0))
    await cluster.js.add_stream(config)
    async with owning("two") as two:
        await two.commit({b"other": b"2"})
    async with owning("one") as one:
        assert one.rows == {b"other": b"2"}
    (kept,) = tmp_path.glob("one/ahead-*/store/data.mdb")
    assert b"lost" in kept.read_bytes()
    assert "has commits that the stream lacks" in caplog.text


async def test_a_gap_in_the_stream_stops_the_shard(owning, cluster):
    async with owning("old") as old:
        await old.commit({b"a": b"1"})
        await old.commit({b"b": b"2"})
    await cluster.js.delete_msg(cluster.log(0), 2)
    with pytest.raises(StoreError, match="Message 2 is missing"):
        async with owning("new"):
            pass
