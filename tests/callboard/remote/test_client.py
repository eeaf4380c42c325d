"""The client when the server or the line to it fails."""

import socket
from functools import partial

import anyio
import pytest

from callboard import InvalidInput, Unauthorized, Unconfirmed, Unreachable, connect
from callboard.remote.http import HttpTransport
from callboard.remote.transport import Dropped
from tests.callboard.server.support import Served
from tests.support import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def served(tmp_path):
    with Served(tmp_path) as served:
        yield served


class Lossy(HttpTransport):
    """Loses the answer to the next call, after the server has acted on it."""

    losing = False

    async def call(self, operation, arguments):
        answer = await super().call(operation, arguments)
        if self.losing:
            self.losing = False
            raise Dropped("it was lost")
        return answer


async def test_a_message_whose_answer_is_lost_is_stored_once(served):
    async with connect(line := Lossy(served.url, served.token)) as runtime:
        chat = await runtime.conversation("a")
        line.losing = True
        await (await chat.send("Hi")).wait()
        assert not line.losing
        assert [message.text for message in await chat.messages()] == ["Hi", "Heard: Hi"]


async def test_what_cannot_be_repeated_is_not(served):
    async with connect(line := Lossy(served.url, served.token)) as runtime:
        chat = await runtime.conversation("a")
        await (run := await chat.send("Hi")).wait()
        for call in (run.retry, partial(chat.send, "/todo milk")):
            line.losing = True
            with pytest.raises(Unconfirmed):
                await call()
        assert (len(await chat.runs()), len((await chat.info()).todo)) == (2, 1)


async def test_calls_waits_and_streams_outlast_a_restart(served):
    async with connect(served.url, token=served.token) as runtime:
        chat = await runtime.conversation("a")
        feed, run = chat.events(), await chat.send("wipe")
        await until(run, "approval")
        seen, logs = [await anext(feed)], []

        async def wait():
            logs.append(await run.wait())

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(wait)
            await anyio.to_thread.run_sync(served.stop)
            tasks.start_soon(anyio.to_thread.run_sync, served.start)
            await runtime.approve((await runtime.approvals())[0].id)
        while not getattr(seen[-1], "agent", None):
            seen.append(await anext(feed))
        assert (logs[0].summary, logs[0].parent_run_id) == ("wiped", run.id)
        stored = chat.events(replay=True)
        replayed = [await anext(stored) for _ in seen]
        assert sorted(map(repr, seen)) == sorted(map(repr, replayed))


async def test_a_feed_goes_on_after_a_cancelled_wait(served, tmp_path):
    cancelled = tmp_path / "cancelled"  # The run cannot end before a wait has been cancelled.
    async with connect(served.url, token=served.token) as runtime:
        chat = await runtime.conversation("a")
        feed = (await chat.send(f"until {cancelled} count 20")).events()
        seen = [await anext(feed)]
        while seen[-1].type != "done":
            with anyio.CancelScope() as scope:
                scope.cancel()
                seen.append(await anext(feed))
            if scope.cancelled_caught:
                cancelled.touch()
                seen.append(await anext(feed))
        assert cancelled.exists()
        assert [event.seq for event in seen] == list(range(1, len(seen) + 1))


async def test_patience_with_a_server_that_stays_away_ends(served):
    async with connect(served.url, token=served.token, patience_s=0.1) as runtime:
        chat = await runtime.conversation("a")
        served.stop()
        with socket.socket() as held:  # So that nothing else gets the port meanwhile.
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", served.http.base_url.port))
            for call in (partial(chat.send, "Hi"), partial(anext, chat.events(replay=True))):
                with pytest.raises(Unreachable, match=served.url):
                    await call()


async def test_a_scoped_tokens_runtime_is_its_workspace(served):
    async with connect(served.url, token=served.token) as owner:
        token = await owner.tokens.issue("ada", workspace="acme")
    async with connect(served.url, token=f" {token}\r\n") as runtime:
        assert runtime.name == (await runtime.conversation("a")).workspace == "acme"


async def test_a_wrong_address_or_token_is_named_at_once(served, monkeypatch):
    monkeypatch.delenv("CALLBOARD_TOKEN", raising=False)
    for error, url, token in [
        (Unauthorized, served.url, "cb_wrong"),
        (InvalidInput, served.url, None),
        (InvalidInput, served.url, "a\nb"),
        (InvalidInput, served.url.removeprefix("http://"), served.token),
        (InvalidInput, f"{served.url}/#code=1", served.token),
    ]:
        with pytest.raises(error):
            async with connect(url, token=token):
                pass
