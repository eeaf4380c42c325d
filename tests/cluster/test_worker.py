"""Workers in this process, on a real server."""

import random
import subprocess
import sys
import time
from contextlib import AsyncExitStack

import anyio
import pytest
from nats.js.errors import NotFoundError

import callboard
from callboard import Agent, Attachment, InvalidInput, Limits, coding_tools, tool
from callboard.actors.lost_files import FILES_GONE
from callboard.cluster.layout import Plan
from callboard.cluster.log import Log
from callboard.cluster.shard import folder_of
from callboard.remote.errors import TooLarge, Unreachable
from callboard.server import ServerLimits
from tests.cluster.support import eventually, in_each_shard
from tests.support import Gate, Script, ask, call, events_of, said, waiting_tool

pytestmark = pytest.mark.anyio

HOMES = ("default", "acme", "rival")


async def test_shards_spread_to_a_new_worker_and_come_back_without_a_failed_run(working, url):
    async with working(shards=4) as one, callboard.connect(url) as runtime:
        chats = [await runtime.workspace(name).conversation("a", agent="coder") for name in HOMES]
        runs = [await chat.send("count 150") for chat in chats]
        async with working("two", shards=4, holds=2) as two:
            assert sorted(one.shards + two.shards) == [0, 1, 2, 3]
        assert all([(await run.wait()).delivered for run in runs])
        for chat in chats:
            assert {log.stop_reason for log in await chat.runs()} <= {"finished", "shutdown"}
            assert {log.attempt for log in await chat.runs()} == {0}


async def test_a_draining_worker_lets_a_tool_finish_and_a_stream_goes_on(working, url):
    started, charges = anyio.Event(), []

    @tool
    async def charge() -> str:
        started.set()
        await anyio.sleep(0.3)
        charges.append(1)
        return "Charged."

    agent = Agent(name="cashier", model=Script(call("charge"), "Paid."), tools=[charge])
    options = {"agents": [agent], "pipelines": [], "limits": Limits()}
    async with AsyncExitStack() as first:
        await first.enter_async_context(working(**options))
        async with callboard.connect(url) as runtime:
            chat = await runtime.conversation("a")
            feed = chat.events()
            run = await chat.send("Pay")
            assert (await anext(feed)).text == "Pay"
            await started.wait()
            await first.aclose()
            async with working("two", **options):
                assert ((await run.wait()).summary, charges) == ("Paid.", [1])
                texts = []
                while "Paid." not in texts:
                    item = await anext(feed)
                    texts += [item.text] if isinstance(item, callboard.Message) else []
                assert texts == ["Paid."]


async def test_a_deposed_worker_ends_its_tools_and_its_successor_does_not_repeat_them(
    working, url, cluster
):
    gate = Gate()
    agent = Agent(name="a", model=Script(call("wait"), "Done."), tools=[waiting_tool(gate)])
    options = {"agents": [agent], "pipelines": [], "limits": Limits()}
    async with working(**options) as worker, callboard.connect(url) as runtime:
        run = await (await runtime.conversation("a")).send("Go")
        await gate.reached.wait()
        await Log(cluster, 0).fence()
        await eventually(lambda: worker.shards == [])
        with anyio.fail_after(20):  # The tool would have had 30 seconds of grace.
            log = await run.wait()
        assert (log.summary, log.wake_reason) == ("Done.", "recovery")


async def test_a_worker_that_was_frozen_serves_no_stale_read(working, url, cluster):
    async with working(), callboard.connect(url) as runtime:
        assert await runtime.conversations() == []
        runtime._client.patience_s = 0
        await Log(cluster, 0).fence()
        time.sleep(cluster.plan.lease_s)  # The worker shares this loop.
        with pytest.raises((callboard.RuntimeClosed, Unreachable)):
            await runtime.conversations()


async def test_a_shard_that_cannot_start_leaves_the_others_be(working, url, tmp_path, caplog):
    async with working(shards=2) as worker:
        blocked = folder_of(tmp_path / "two", worker.cluster, 0)
    blocked.parent.mkdir(parents=True)
    blocked.write_text("A file, where the shard's directory belongs.")
    async with working("two", shards=2, holds=1) as worker, callboard.connect(url) as runtime:
        await eventually(lambda: "as the data directory" in caplog.text)
        assert await runtime.workspace(in_each_shard(2)[1]).conversations() == []
        assert worker.shards == [1]
        blocked.unlink()
        await eventually(lambda: worker.shards == [0, 1])


async def test_requests_and_replies_above_the_message_size_arrive_whole(working, url):
    image = Attachment(random.Random(0).randbytes(500_000), "image/png", "a.png")
    limits = ServerLimits(request_bytes=10**6)
    async with working(server_limits=limits), callboard.connect(url) as runtime:
        chat = await runtime.conversation("a", agent="coder")
        events = await events_of(await chat.send("x" * 90_000, attachments=[image]))
        assert "x" * 90_000 in "".join(each.text for each in events if each.type == "text")
        with pytest.raises(TooLarge):
            await chat.send("Twice", attachments=[image, image])
    async with working("two"), callboard.connect(url) as runtime:
        assert (await (await runtime.conversation("a")).messages())[0].attachments == (image,)


async def test_no_name_reaches_a_subject(working, url):
    names = ["a.b", ">", "*", "$JS.API.STREAM.DELETE.x", "two words", "é"]
    async with working(shards=2) as worker, callboard.connect(url) as runtime:
        everything = await worker.cluster.nats.subscribe(">")
        for name in names:
            await runtime.workspace(name).put_agent(Agent(name="a", model="obedient"))
        assert await runtime.workspaces() == sorted(names)
        subjects = [(await everything.next_msg()).subject for _ in range(everything.pending_msgs)]
        assert len(subjects) > len(names)
        assert not [each for each in subjects if any(name in each for name in names)]


async def test_runtime_wide_calls_cover_every_shard(working, url):
    names = in_each_shard(3)
    async with working(shards=3), callboard.connect(url) as runtime:
        feed = runtime.published()
        for name in names:
            await runtime.workspace(name).put_agent(Agent(name="a", model="obedient"))
            await ask(await runtime.workspace(name).conversation("a", agent="a"))
            while (await anext(feed)).workspace != name:
                pass
        assert await runtime.idle() == []
        assert [each.name for each in (await runtime.tree()).children] == [
            f"shard-{n}" for n in range(3)
        ]
        with pytest.raises(InvalidInput, match="each shard numbers its own"):
            await anext(runtime.published(after=1))
        async with callboard.connect(f"{url}?shard=1") as one_shard:
            assert await one_shard.workspaces() == [names[1]]
            await ask(await runtime.workspace(names[1]).conversation("a"))
            event = await anext(one_shard.published(after=1))
            assert (event.workspace, event.seq) == (names[1], 2)


async def test_each_shard_can_have_subscribers(working, url):
    heard = []

    async def subscribe(runtime):
        async def hear(event):
            heard.append(event.workspace)

        await runtime.subscribe("ear", hear)

    async with working(shards=2, on_open=subscribe), callboard.connect(url) as runtime:
        await ask(await runtime.workspace("acme").conversation("a", agent="coder"))
        await runtime.idle()
    assert set(heard) == {"acme"}


async def test_deleted_content_leaves_the_stream_and_the_snapshots(working, url, cluster):
    async def in_nats(text):
        for stream in (cluster.log(0), f"OBJ_{cluster.bucket(0)}"):
            state = (await cluster.js.stream_info(stream)).state
            for seq in range(max(state.first_seq, 1), state.last_seq + 1):
                try:
                    if text in ((await cluster.js.get_msg(stream, seq)).data or b""):
                        return True
                except NotFoundError:  # It was trimmed while it was being read.
                    return None
        return False

    async with working(erase_after_s=3600), callboard.connect(url) as runtime:
        for name in ("secret-recipe", "kept-recipe"):
            await ask(await runtime.conversation(name, agent="coder"), name)
        while not (await cluster.js.stream_info(f"OBJ_{cluster.bucket(0)}")).state.messages:
            await anyio.sleep(0.02)
        await (await runtime.conversation("secret-recipe")).delete()
    assert await in_nats(b"secret-recipe")
    async with working("two", erase_after_s=0):  # The debt moves with the shard.
        with anyio.fail_after(10):
            while await in_nats(b"secret-recipe") is not False:
                await anyio.sleep(0.05)
    assert await in_nats(b"kept-recipe")


@pytest.mark.parametrize("shared", [True, False])
async def test_files_follow_on_a_shared_volume_and_else_the_run_is_told(
    working, url, tmp_path, shared
):
    model = Script(call("write", path="note", content="kept"), "Written.", *["Yes."] * 3)
    agents = [Agent(name="a", model=model, tools=coding_tools)]
    options = {"agents": agents, "pipelines": [], "files": tmp_path / "volume" if shared else None}
    told = []
    for name, sends in (("one", 1), ("two", 2), ("one", 1)):
        async with working(name, **options), callboard.connect(url) as runtime:
            for _ in range(sends):
                await ask(await runtime.conversation("a", agent="a"))
                told.append(sum(FILES_GONE in text for text in said(model.requests[-1])))
    assert told == ([0, 0, 0, 0] if shared else [0, 1, 1, 2])
    assert len(list(tmp_path.glob(f"{'volume' if shared else 'one'}/**/root/note"))) == 1


async def test_a_worker_whose_connection_is_closed_for_good_ends(working):
    with pytest.raises(Unreachable, match="closed the connection"), anyio.fail_after(10):
        async with working() as worker:
            await worker.cluster.nats.close()
            await anyio.sleep_forever()


def test_the_embedded_runtime_and_the_client_import_none_of_this():
    source = "import sys; from callboard import Runtime, connect; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert "callboard.runtime" in imported
    assert not {"nats", "callboard.cluster"} & set(imported)


async def test_a_cluster_keeps_the_plan_that_it_was_made_with(working, cluster):
    with pytest.raises(InvalidInput, match="was made with shards 1, not 2"):
        async with working(shards=2):
            pass


def test_a_workspace_has_the_same_shard_in_every_release():
    assert [Plan(shards=16).shard_of(name) for name in ("default", "acme", "é")] == [6, 12, 8]


async def test_workers_that_share_a_data_directory_keep_their_copies_apart(working, tmp_path):
    async with working(shards=2), working(shards=2, holds=1) as second:
        (number,) = second.shards
        assert folder_of(tmp_path / "one" / "worker-2", second.cluster, number).is_dir()


async def test_a_worker_ends_when_nats_has_lost_the_cluster(working):
    with pytest.raises(Unreachable, match="no longer has the streams"):
        async with working(lease_s=1) as worker:
            await worker.cluster.nats.jetstream(timeout=30).delete_stream(worker.cluster.leases)
            await anyio.sleep(30)
