import json
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from callboard.server import serving
from tests.callboard.server.support import Served, bearer


@pytest.fixture
def impatient(tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "IDLE_S", 0.2)
    with Served(tmp_path) as served:
        yield served


def connected(served):
    connection = HTTPConnection(served.url.removeprefix("http://"), timeout=30)
    connection.connect()
    return closing(connection)


def post(served, connection, operation, **arguments):
    connection.request("POST", f"/v1/{operation}", json.dumps(arguments), bearer(served.token))
    return json.load(connection.getresponse())


@pytest.mark.parametrize("sent", [b"", b"POST /v1/runtime/wor"])
def test_a_connection_that_makes_no_whole_request_is_closed(impatient, sent):
    with connected(impatient) as connection:
        connection.sock.sendall(sent)
        assert connection.sock.recv(1) == b""


def test_a_call_may_outlast_the_idle_time_which_begins_anew_after_it(impatient):
    with connected(impatient) as connection:
        post(impatient, connection, "workspace/conversation", name="c", agent="coder")
        run = post(impatient, connection, "chat/send", conversation="c", text="count 100")
        assert post(impatient, connection, "run/wait", run=run["id"])["delivered"]
        assert connection.sock.recv(1) == b""


def test_an_answer_far_larger_than_the_socket_takes_at_once_arrives_whole(served):
    served.call("workspace/conversation", name="c", agent="coder")
    run = served.call("chat/send", conversation="c", text="flood")
    served.call("run/wait", run=run["id"])
    with connected(served) as connection:
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
        connection.request("GET", f"/v1/run/events?run={run['id']}", headers=bearer(served.token))
        lines = connection.getresponse().read().splitlines()
        assert post(served, connection, "run/log", run=run["id"])["id"] == run["id"]
    batches = [json.loads(line[6:]) for line in lines if line.startswith(b"data: [")]
    text = "".join(each["text"] for batch in batches for each in batch if each["type"] == "text")
    assert text == "x" * 15_000_000
