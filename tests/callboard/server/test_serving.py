"""`callboard serve` as a process, and the example app in front of it."""

import signal
import socket
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx2
import msgspec
import psutil

from callboard import blocking
from callboard.remote.finding import Address, find_server
from callboard.store.catalog import Catalog
from callboard.store.directory import read_only
from tests.callboard.server.support import eventually, process, serve_command


def test_it_listens_on_loopback_can_be_found_and_closes_cleanly(tmp_path):
    with serve_command(tmp_path) as (server, address):
        (listening,) = psutil.Process(server.pid).net_connections()
        assert address.url == "http://{}:{}".format(*listening.laddr)
        assert listening.laddr.ip == "127.0.0.1"
        assert stat.S_IMODE((tmp_path / "server.json").stat().st_mode) == 0o600
        with blocking.connect(address.url, token=address.token) as runtime:
            next(runtime.conversation("a").send("count 100000").events())
            server.send_signal(signal.SIGTERM)
            assert server.wait() == 0
    assert not (tmp_path / "server.json").exists()


def test_a_stream_goes_on_across_a_kill_and_a_dead_servers_file_is_ignored(tmp_path):
    with (
        serve_command(tmp_path) as (server, address),
        blocking.connect(address.url, token=address.token) as runtime,
    ):
        chat, killed = runtime.conversation("a"), tmp_path / "killed"
        feed, run = chat.events(), chat.send(f"until {killed} count 60")
        seen = [next(feed) for _ in range(30)]
        server.kill()
        eventually(lambda: find_server(tmp_path) is None)
        assert (tmp_path / "server.json").exists()
        killed.touch()
        with serve_command(tmp_path, address.url.rpartition(":")[2]):
            while not getattr(seen[-1], "agent", None):
                seen.append(next(feed))
            assert run.wait().attempt == 1
    shown = []
    for event in seen:
        if getattr(event, "discard_from", None) is not None:
            shown = [e for e in shown if e.run_id != event.run_id or e.seq < event.discard_from]
        elif event.type == "text":
            shown.append(event)
    assert "".join(event.text for event in shown).split() == [str(n) for n in range(60)]
    assert [event.type for event in seen].count("done") == 2


def test_a_file_that_names_another_process_or_is_damaged_is_ignored(tmp_path):
    assert find_server(tmp_path / "missing") is None
    for content in b"{", msgspec.json.encode(Address("u", "t", psutil.Process().pid, 0.0)):
        (tmp_path / "server.json").write_bytes(content)
        assert find_server(tmp_path) is None


def test_a_port_that_is_taken_is_named_in_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [sys.executable, "-m", "callboard", "serve", "--data", tmp_path, "--port", port]
        env = {"CALLBOARD_RECALL": "off"}
        done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1 and f"port {port}" in done.stderr


def test_four_workers_lose_nothing_when_the_server_restarts_under_load(tmp_path):
    data, orders, web = tmp_path / "data", tmp_path / "orders.txt", tmp_path / "web.sock"
    env = {"ORDERS": str(orders), "CALLBOARD_TOKEN": "a token of twenty characters"}
    numbers, replies, enough = count(), {}, threading.Event()

    def order():
        item = f"item-{next(numbers)}"
        transport = httpx2.HTTPTransport(uds=str(web), verify=False)
        with httpx2.Client(transport=transport, timeout=100) as http:
            replies[item] = http.post(f"http://shop/orders/{item}", json={"item": item}).json()

    def customer():
        while not enough.is_set():
            order()

    def answering():
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            return probe.connect(str(web)) is None

    app = "examples.web_app"
    with (
        serve_command(data, app=f"{app}:agents", **env) as (server, address),
        process(
            *("uvicorn", f"{app}:app", "--workers=4", f"--uds={web}", "--log-level=warning"),
            "--timeout-worker-healthcheck=60",
            **env | {"CALLBOARD_URL": address.url},
        ) as workers,
        ThreadPoolExecutor(16) as customers,
    ):
        eventually(answering, workers)
        load = [customers.submit(customer) for _ in range(16)]
        try:
            eventually(lambda: len({each["worker"] for each in list(replies.values())}) == 4)
            size = orders.stat().st_size
            eventually(lambda: orders.stat().st_size > size)  # A tool is in the midst of its work.
            server.terminate()
            assert server.wait() == 0
            port, before = address.url.rpartition(":")[2], len(replies)
            with serve_command(data, port, f"{app}:agents", **env):
                eventually(lambda: len(replies) > before + 48)
                enough.set()
                for each in load:
                    each.result()
        finally:
            enough.set()
    assert len(replies) == next(numbers)
    assert all(reply["reply"] == f"Ordered {item}." for item, reply in replies.items())
    assert sorted(orders.read_text().split()) == sorted(replies)
    with read_only(data) as store:
        assert {log.stop_reason for log in Catalog(store, "default").logs()} == {
            "finished",
            "shutdown",
        }
