"""`callboard serve` with its defaults in another process, reached through `callboard.connect`."""

import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio

from bench.drivers.callboard import counter, run
from bench.script import DELTA_CHARS, Run, Script, expect
from bench.workloads.standard import SCRIPT
from callboard import Agent, Runtime, Text, connect
from callboard.remote.finding import Address, find_server
from callboard.testing import FunctionModel


async def _clock(request):
    """Sent "N PAUSE_S CHARS", it says the time in microseconds N times."""
    count, pause_s, chars = request.messages[-1].text.split()[-3:]
    for _ in range(int(count)):
        await anyio.sleep(float(pause_s))
        yield Text(f"{time.monotonic() * 1e6:0{DELTA_CHARS}.0f}".ljust(int(chars)))


AGENTS = [counter(SCRIPT), Agent(name="clock", model=FunctionModel(_clock))]


@asynccontextmanager
async def served(
    data: Path, app: str = f"{__name__}:AGENTS"
) -> AsyncIterator[tuple[Runtime, Address]]:
    command = ["serve", "--port", "0", "--data", str(data), "--app", app]
    env = os.environ | {"CALLBOARD_RECALL": "off"}  # As in process, whichever extras are installed.
    command = [sys.executable, "-m", "callboard", *command]
    async with await anyio.open_process(command, env=env, stderr=None) as server:
        try:
            while (address := find_server(data)) is None:
                expect("the server's exit code", server.returncode, None)
                await anyio.sleep(0.05)
            async with connect(address.url, token=address.token) as runtime:
                yield runtime, address
        finally:
            server.terminate()


@asynccontextmanager
async def open_runtime(data: Path, script: Script | None) -> AsyncIterator[Run]:
    expect("script", script, SCRIPT)
    async with served(data) as (runtime, _):
        yield partial(run, runtime)
