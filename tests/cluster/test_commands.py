"""`store import`, `serve --nats` and `worker`."""

import sys
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio
import pytest
from click.testing import CliRunner

import callboard
from callboard import Agent, Runtime, maintenance
from callboard.cli import main
from callboard.cluster.moving import copy_shard
from callboard.remote.errors import Forbidden
from callboard.remote.finding import find_server
from tests.callboard.server.support import MODEL, OPTIONS
from tests.cluster import servers
from tests.cluster.chaos import Campaign
from tests.cluster.support import eventually, in_each_shard, require_nats
from tests.support import ask, events_of


async def command(*arguments):
    return await anyio.to_thread.run_sync(CliRunner().invoke, main, list(map(str, arguments)))


@pytest.mark.anyio
async def test_an_embedded_store_moves_into_a_cluster(working, url, tmp_path):
    names, data, logs = in_each_shard(2), tmp_path / "data", {}
    app = {"agents": [Agent(name="a", workspace=w, model=MODEL) for w in names], "pipelines": []}
    async with Runtime.open(data, **OPTIONS | app) as runtime:
        for workspace in map(runtime.workspace, names * 2):
            logs[workspace.name] = await ask(await workspace.conversation("a", agent="a"))
            later = datetime.now(UTC) + timedelta(days=1)
            await workspace.schedule_follow_up("a", "Later", at=later)
        run = await (await workspace.conversation("open", agent="a")).send("count 60")
        await anext(run.events())
        importing = partial(command, "store", "import", "--nats", url, "--data", data)
        assert "Another runtime" in (await importing()).output
    for _ in range(2):
        assert "imported: 2" in (await importing("--shards", 2, "--lease", 1)).output
    async with working(shards=2, **app) as worker, callboard.connect(url) as runtime:
        assert (await (await runtime.workspace(names[1]).run(run.id)).wait()).delivered
        await runtime.idle()
        for shard, name in enumerate(names):
            workspace = runtime.workspace(name)
            assert await (await workspace.run(logs[name].id)).log() == logs[name]
            assert len(await workspace.follow_ups()) == 2
            await copy_shard(worker.cluster, shard, tmp_path / name)
            assert maintenance.verify(tmp_path / name).flaws == []
        assert "Workers have run" in (await importing()).output


@pytest.mark.anyio
async def test_a_server_routes_to_the_owner_and_keeps_tokens_to_their_rights(
    working, url, tmp_path
):
    async with working(shards=2):
        argv = [
            "-m",
            "callboard",
            "serve",
            "--nats",
            url,
            "--port",
            0,
            "--data",
            tmp_path / "front",
        ]
        server = servers.Process([sys.executable, *argv], tmp_path / "log")
        try:
            await eventually(lambda: find_server(tmp_path / "front"))
            address = find_server(tmp_path / "front")
            async with callboard.connect(address.url, token=address.token) as runtime:
                token = await runtime.tokens.issue("ada", workspace="acme")
        except BaseException:
            server.kill()
            raise
    with server:
        async with callboard.connect(address.url, token=token) as acme:
            async with working("two", shards=2):
                with pytest.raises(Forbidden):
                    await acme.workspace("rival").conversations()
                chat = await acme.conversation("a", agent="coder")
                feed, run = acme.published(), await chat.send("Hi")
                assert (await events_of(run))[-1].log.summary == "Heard: Hi"
                seqs = [(await anext(feed)).seq]
            async with working("three", shards=2):
                run = await chat.send("Again")
                while (event := await anext(feed)).run_id != run.id:
                    seqs.append(event.seq)
                assert [*seqs, event.seq] == list(range(1, event.seq + 1))
                assert (await chat.messages())[0].author == "ada"
        assert server.stop() == 0
    assert "Traceback" not in server.log.read_text()


def test_each_kind_of_fault_breaks_no_invariant(tmp_path):
    require_nats()
    campaign = Campaign(tmp_path / "round", seed=1, lease_s=1.5)
    assert campaign.play(3) == []
    assert campaign.tally["messages acknowledged"]
