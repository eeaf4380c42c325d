"""The server as any HTTP client sees it."""

import socket
from contextlib import ExitStack, asynccontextmanager
from itertools import chain

import httpx2
import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from callboard import Runtime
from callboard.server import Server, ServerLimits
from tests.callboard.server.support import OPTIONS, Served, bearer, eventually


def started(served, text):
    served.call("workspace/conversation", name="a")
    return served.call("chat/send", conversation="a", text=text)["id"]


def test_only_the_openapi_document_is_open_to_all(served):
    with httpx2.Client(base_url=served.url, trust_env=False, timeout=60) as anyone:
        paths = anyone.get("/openapi.json").json()["paths"]
        del paths["/v1/sign-in"]
        for path, (method,) in paths.items():
            assert anyone.request(method, path).status_code == 401, path
    assert served.post("tokens/whoami", "cb_wrong").status_code == 401


def test_other_host_names_and_origins_are_refused(tmp_path):
    friend = "https://app.example"
    with Served(tmp_path, hosts=["Agents.example"], origins=[friend]) as served:
        for status, headers in [
            (200, {"Host": "localhost:1"}),
            (200, {"Host": "agents.example", "Origin": "https://agents.example"}),
            (200, {"Origin": served.url}),
            (403, {"Host": "evil.example"}),
            (403, {"Host": "localhost.evil.example"}),
            (403, {"Origin": "http://127.0.0.1:1"}),
            (403, {"Origin": "null"}),
        ]:
            assert served.http.post("/v1/tokens/whoami", headers=headers).status_code == status
        asking = {"Origin": friend, "Access-Control-Request-Method": "POST"}
        answer = served.http.options("/v1/chat/send", headers=asking)
        assert answer.headers["access-control-allow-origin"] == friend


def test_the_console_is_served_under_a_strict_policy(tmp_path, monkeypatch):
    (console := tmp_path / "console").mkdir()
    (console / "index.html").write_text("<p>Hi")
    monkeypatch.setattr("callboard.server.app.CONSOLE", console)
    with Served(tmp_path / "data") as served:
        page = served.http.get("/")
        assert page.text == "<p>Hi"
        assert page.headers["content-security-policy"].startswith("default-src 'none'")
        assert served.http.get("/%2e%2e/data/token").status_code == 404


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b'{"name": 1}', b'{"name": "a", "nmae": "b"}', b'{"name": "\xff"}'],
)
def test_a_malformed_call_is_refused_with_its_cause(served, body):
    response = served.http.post("/v1/workspace/conversation", content=body)
    assert (response.status_code, response.json()["error"]) == (400, "InvalidInput")


def test_deep_nesting_is_refused(served):
    body = b'{"user": "a", "metadata": {"a": %b}}' % (b"[" * 100_000 + b"]" * 100_000)
    assert served.http.post("/v1/tokens/issue", content=body).status_code == 400


def test_an_agent_with_a_number_that_the_store_cannot_hold_is_refused(served):
    agent = {"name": "a", "model": "obedient", "settings": {"max_output_tokens": 10**30}}
    assert served.post("workspace/put_agent", agent=agent).status_code == 400


def test_a_large_request_is_refused_however_it_is_sent(tmp_path):
    with Served(tmp_path, limits=ServerLimits(request_bytes=1000)) as served:
        for content in (b" " * 8_000_000, iter([b" " * 100_000] * 80)):
            assert served.http.post("/v1/chat/send", content=content).status_code == 413
        served.call("tokens/whoami")


def test_overload_is_refused_and_one_user_cannot_take_all(tmp_path):
    with Served(tmp_path, limits=ServerLimits(streams=2)) as served, ExitStack() as streams:
        run, ada = started(served, "hang"), served.call("tokens/issue", user="ada")
        streams.enter_context(served.stream("run/events", ada, run=run))
        assert served.post("run/wait", ada, run=run).status_code == 429
        streams.enter_context(served.stream("run/events", run=run))
        refused = served.post("run/wait", run=run)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        served.call("run/log", run=run)
        streams.close()
        eventually(lambda: served.server._api._streams._total == 0)
        with pytest.raises(httpx2.ReadTimeout):  # A wait that is given up frees its place too.
            served.http.post(
                "/v1/run/wait", json={"run": run}, timeout=httpx2.Timeout(60, read=0.05)
            )
        eventually(lambda: served.server._api._streams._total == 0)


def test_the_idempotency_key_can_be_a_header(served):
    served.call("workspace/conversation", name="a")
    hi, key = {"conversation": "a", "text": "Hi"}, {"Idempotency-Key": "k"}
    first = served.http.post("/v1/chat/send", json=hi, headers=key).json()
    assert served.call("chat/send", **hi, key="k") == first


@pytest.mark.parametrize("feed", ["run/events", "chat/events", "runtime/published"])
def test_a_stream_that_is_cut_after_every_message_has_no_gap_and_no_repeat(served, feed):
    run = started(served, "count 30")
    query, last = {
        "run/events": ({"run": run}, lambda event: event["type"] == "done"),
        "chat/events": ({"conversation": "a", "replay": True}, lambda e: e.get("agent")),
        "runtime/published": ({}, lambda event: event["type"] == "MessageReceived"),
    }[feed]
    pieced, cursor = [], None
    while not any(map(last, pieced)):
        with served.stream(feed, cursor=cursor, **query) as messages:
            message = next(messages)
        pieced, cursor = pieced + message["data"], message["id"]
    with served.stream(feed, **query) as messages:
        whole = chain.from_iterable(message["data"] for message in messages)
        assert [next(whole) for _ in pieced] == pieced


def test_a_quiet_stream_has_heartbeats(served, monkeypatch):
    monkeypatch.setattr("callboard.server.sse.HEARTBEAT_S", 0.01)
    with served.http.stream("GET", "/v1/runtime/published") as response:
        assert next(response.iter_lines()) == ":"


def test_a_stalled_reader_holds_up_neither_its_run_nor_the_closing(served, monkeypatch):
    monkeypatch.setattr("callboard.server.serving.CLOSING_GRACE_S", 0.05)
    served.call("workspace/conversation", name="a")
    with socket.create_connection(("127.0.0.1", served.http.base_url.port)) as stalled:
        stalled.sendall(
            b"GET /v1/chat/events?conversation=a&replay=true HTTP/1.1\r\nHost: localhost\r\n"
            b"Authorization: Bearer %b\r\n\r\n" % served.token.encode()
        )
        assert served.call("run/wait", run=started(served, "flood"))["delivered"]
        served.stop()
        assert 0 < len(stalled.makefile("rb").read()) < 15_000_000


def test_it_is_mounted_in_a_fastapi_app_on_asyncio(tmp_path):
    server = Server()

    @asynccontextmanager
    async def lifespan(_app):
        async with Runtime.open(tmp_path, **OPTIONS) as runtime, server.serving(runtime):
            yield

    app = FastAPI(lifespan=lifespan)
    app.mount("/agents", server)
    client = TestClient(app, base_url="http://localhost/agents")
    assert client.post("/v1/tokens/whoami").status_code == 503
    with client:
        client.headers.update(bearer(server.keyring.owner_token))
        assert client.get("/openapi.json").json()["servers"] == [{"url": "/agents"}]
        client.post("/v1/workspace/conversation", json={"name": "a"})
        run = client.post("/v1/chat/send", json={"conversation": "a", "text": "Hi"}).json()
        events = client.get("/v1/run/events", params={"run": run["id"]}).text
        assert '"summary":"Heard: Hi"' in events and events.endswith("event: end\ndata: null\n\n")
