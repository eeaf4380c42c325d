"""Scripted models, and ways to run a runtime on virtual time or to crash its actors."""

import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

import anyio
import pytest
import trio.testing

from callboard import Agent, Runtime, Text, ToolCall, ToolResult, UserMessage, tool
from callboard.machine import Machine
from callboard.supervision import InlineExecutor, Source, System
from callboard.testing import FunctionModel

EPOCH = 1_900_000_000  # 2030-03-17


class Script(FunctionModel):
    """Each turn is a reply's text, a part, or a list of parts, errors and functions to await.

    The last turn repeats.
    """

    def __init__(self, *turns, name="scripted"):
        super().__init__(self._answer, name)
        self.turns = turns or ("Done.",)
        self.requests = []

    async def _answer(self, request):
        self.requests.append(request)
        turn = self.turns[min(len(self.requests), len(self.turns)) - 1]
        for step in turn if isinstance(turn, list) else [turn]:
            if isinstance(step, BaseException):
                raise step
            if callable(step):
                await step()
            else:
                yield Text(step) if isinstance(step, str) else step


class Gate:
    """Awaiting a call of it blocks until `open`."""

    def __init__(self):
        self.reached = anyio.Event()
        self._opened = anyio.Event()
        self.open = self._opened.set

    async def __call__(self):
        self.reached.set()
        await self._opened.wait()


def call(name, id="", /, **arguments):
    return ToolCall(id, name, arguments)


def waiting_tool(gate, name="wait", **options):
    async def wait() -> str:
        await gate()
        return "waited"

    return tool(wait, name=name, **options)


@tool
async def echo(n: int) -> str:
    """Return the number as text."""
    return str(n)


def said(request):
    return [item.text for item in request.messages if isinstance(item, UserMessage)]


def results(request):
    return [item for item in request.messages if isinstance(item, ToolResult)]


def tool_names(request):
    return {spec.name for spec in request.tools}


def assert_paired(request):
    owed = []
    for item in request.messages:
        if isinstance(item, ToolResult):
            assert item.id == owed.pop(0)
        else:
            assert not owed
            owed = [each.id for each in getattr(item, "calls", ())]
    assert not owed


async def events_of(run):
    return [event async for event in run.events()]


async def codes_of(run):
    return [event.code for event in await events_of(run) if event.type == "debug"]


async def until(run, code):
    async for event in run.events():
        if code in (event.type, getattr(event, "code", None)):
            return event
    raise AssertionError(f"The run ended without {code}.")


async def ask(chat, text="Go", **options):
    return await (await chat.send(text, **options)).wait()


class Stagehand(Machine):
    """Crashes actors on request. On virtual time it uses no threads, but still real LMDB."""

    def __init__(self, virtual):
        self.virtual = virtual
        self.crashes = []
        self.has_stored = False
        self._traps = []

    def crash(self, actor, message, skip=0):
        """Crash the actor whose path ends in `actor` when it next gets that kind of message."""
        self._traps.append([actor, message, skip])

    @property
    def all_sprung(self):
        return not self._traps

    def system(self, on_crash):
        self.has_stored = True
        return System(
            source=_VirtualSource(0) if self.virtual else None,
            executor=InlineExecutor() if self.virtual else None,
            intercept=self._intercept,
            on_crash=lambda path, error: self.crashes.append((path, error)),
        )

    def _intercept(self, ref, message):
        for trap in self._traps:
            if ref.path.endswith(trap[0]) and type(message).__name__ == trap[1]:
                trap[2] -= 1
                if trap[2] < 0:
                    self._traps.remove(trap)
                    raise Planted


class Planted(Exception):
    pass


class _VirtualSource(Source):
    def now(self):
        return EPOCH + anyio.current_time()


class Opener:
    """Opens runtimes on one data directory. The agent is called `coder`."""

    def __init__(self, data, machine):
        self.data = data
        self.machine = machine

    def __call__(self, model=None, *tools, others=(), **options):
        known = inspect.signature(Runtime.open).parameters
        own = {name: options.pop(name) for name in list(options) if name not in known}
        own = {name.removeprefix("agent_"): value for name, value in own.items()}
        agents = [Agent(name="coder", model=model, tools=tools, **own)] if model else []
        return Runtime.open(self.data, agents=[*agents, *others], machine=self.machine, **options)


def virtual_time(test):
    clock = ("trio", {"clock": trio.testing.MockClock(autojump_threshold=0)})
    return pytest.mark.parametrize("anyio_backend", [clock], ids=["virtual"])(test)


def run_until_killed(data, source):
    """Run a program with `DATA` defined, which must end by sending itself SIGKILL."""
    prelude = (
        "import os, signal, anyio\nfrom callboard import *\nfrom tests.support import *\n"
        f"DATA = {str(data)!r}\n"
        "async def die(): os.kill(os.getpid(), signal.SIGKILL)\n"
    )
    program = f"{prelude}{textwrap.dedent(source)}\nanyio.run(main)"
    root = Path(__file__).parent.parent
    done = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert done.returncode == -9, done.stderr


def git_repo(path, files):
    path.mkdir()
    for name, text in files.items():
        (path / name).write_text(text)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Start"]):
        subprocess.run(["git", *command], cwd=path, check=True)
    return path
