"""Servers for tests: on a thread of this process, or as a process of their own."""

import json
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from contextvars import Context
from pathlib import Path

import anyio
import httpx2

from callboard import (
    Agent,
    Limits,
    Pipeline,
    Runtime,
    Step,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
    tool,
)
from callboard.portal import Portal
from callboard.remote.finding import find_server
from callboard.server import Server, answer_later, serve
from callboard.testing import FunctionModel
from tests.support import echo

ROOT = Path(__file__).parents[3]


@tool(effects=["fileDelete"])
async def wipe() -> str:
    return "wiped"


async def _obey(request):
    """The last message says what to do: `hang`, `count N`, `flood`, a tool's name, or anything.

    `until PATH count N` does not end its reply before that file exists.
    """
    last = request.messages[-1]
    words = last.text.split() if isinstance(last, UserMessage) else []
    if isinstance(last, ToolResult):
        yield Text(last.content)
    elif "hang" in words:
        yield Text("Hm.")
        await anyio.sleep_forever()
    elif "count" in words:
        for n in range(int(words[-1])):
            yield Text(f"{n} ")
            await anyio.sleep(0.005)
        while words[0] == "until" and not os.path.exists(words[1]):
            await anyio.sleep(0.005)
    elif "flood" in words:
        for _ in range(150):
            yield Text("x" * 100_000)
            await anyio.sleep(0.001)
    elif "wipe" in words:
        yield ToolCall("1", "wipe", {})
    elif "echo" in words:
        yield ToolCall("1", "echo", {"n": 7})
    else:
        yield Text("Heard: ")
        yield Text(words[-1] if words else "")


MODEL = FunctionModel(_obey, "obedient")
AGENTS = [
    Agent(name="coder", workspace=workspace, model=MODEL, tools=[echo, wipe], **more)
    for workspace, more in [
        ("default", {}),
        ("acme", {"max_cost_cents": 100, "autonomous": True}),
        ("rival", {}),
    ]
]
OPTIONS = {
    "agents": AGENTS,
    "pipelines": [Pipeline(name="relay", steps=[Step(id="one", agent="coder", prompt="Go")])],
    "tools": [echo],
    "models": [MODEL],
    "approver": answer_later,
    "limits": Limits(steering_queue=3, shutdown_grace_s=0.1),
}


class Served:
    """`callboard.server.serve` on a thread. A restart keeps the port."""

    def __init__(self, data, options=OPTIONS, **server_options):
        self.data, self._options, self._server_options = data, options, server_options
        self.url = "http://127.0.0.1:0"
        self.start()
        self.token = self.server.keyring.owner_token
        self.http = httpx2.Client(
            base_url=self.url, headers=bearer(self.token), trust_env=False, timeout=60
        )

    def start(self):
        self.server = Server(**self._server_options)
        self._portal = Context().run(Portal, self._serving, "trio")
        self.url = self._portal.value
        self.stop = self._portal.close

    def restart(self):
        self.stop()
        self.start()

    def post(self, operation, token=None, **arguments):
        return self.http.post(f"/v1/{operation}", json=arguments, headers=bearer(token))

    def call(self, operation, token=None, **arguments):
        response = self.post(operation, token, **arguments)
        assert response.status_code == 200, response.text
        return response.json()

    @contextmanager
    def stream(self, operation, token=None, cursor=None, **query):
        """Gives the messages, each as a dict of its fields."""
        headers = bearer(token) | ({"Last-Event-ID": cursor} if cursor else {})
        with self.http.stream("GET", f"/v1/{operation}", params=query, headers=headers) as response:
            assert response.status_code == 200, response.read()
            yield _messages(response)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.stop()

    @asynccontextmanager
    async def _serving(self):
        port = int(self.url.rpartition(":")[2])
        async with (
            Runtime.open(self.data, **self._options) as runtime,
            serve(runtime, self.server, port=port) as url,
        ):
            yield url


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


def _messages(response):
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if value:
            fields[name] = json.loads(value) if name == "data" else value
        elif fields:
            yield fields
            fields = {}


def eventually(check, process=None):
    """Another process gives no signal, so this polls it."""
    deadline = time.monotonic() + 60
    while not (found := check()):
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None
        time.sleep(0.02)
    return found


@contextmanager
def process(*arguments, **env):
    environment = {name: os.environ[name] for name in ("PATH", "HOME")} | env
    environment["CALLBOARD_RECALL"] = "off"
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, env=environment) as started:
        try:
            yield started
        finally:
            started.terminate()


@contextmanager
def serve_command(data, port=0, app=f"{__name__}:AGENTS", **env):
    with process("callboard", "serve", "--data", data, "--port", port, "--app", app, **env) as it:
        yield it, eventually(lambda: find_server(data), it)
