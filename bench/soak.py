"""One runtime under steady load and faults: `python -m bench.soak [MINUTES] [BACKEND]`.

It prints a sample each minute, and exits with 1 if memory, threads or file descriptors grew.
"""

import random
import subprocess
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import anyio
import msgspec
import psutil

from bench.contenders import HOME
from callboard import (
    Agent,
    CallboardError,
    Limits,
    Rule,
    Runtime,
    StoreError,
    ToolCall,
    coding_tools,
    tool,
)
from callboard.machine import Machine
from callboard.supervision import System

CALLERS = 20
PAUSE_S = 1.0
SAMPLES = 30
MEMORY_GROWTH = 1.1
SLACK = {"threads": 4, "files": 2 * CALLERS}

seen = Counter[str]()


class Faulty(Machine):
    """Crashes an actor on one message in 2,000, and fails one commit in 20,000."""

    def system(self, on_crash) -> System:
        def intercept(ref, message) -> None:
            if ref.name != "writer" and random.random() < 1 / 2_000:
                seen["actor crashes"] += 1
                raise RuntimeError("an injected crash")

        return System(intercept=intercept, on_crash=lambda *_: None)

    @asynccontextmanager
    async def disk(self, data: Path, wait_s: float) -> AsyncIterator:
        async with super().disk(data, wait_s) as disk:
            real = disk.commit

            def commit(*batch) -> None:
                if random.random() < 1 / 20_000:
                    seen["failed commits"] += 1
                    raise StoreError("an injected failure")
                real(*batch)

            disk.commit = commit
            yield disk


@tool(timeout_s=0.5)
async def flaky() -> str:
    await anyio.sleep(random.choice([0] * 20 + [10]))
    return "fine"


@tool(effects=["prPublish"])
def threaded() -> str:
    if random.random() < 0.1:
        raise ValueError("an injected failure")
    return "fine"


async def caller(runtime: Runtime, number: int) -> None:
    for n in count():
        await anyio.sleep(random.random() * 2 * PAUSE_S)
        try:
            agent = "shell" if random.random() < 0.02 else "plain"
            chat = await runtime.conversation(f"{number}-{n}", agent=agent)
            run = await chat.send("Go")
            with anyio.move_on_after(random.random() / 10):  # A subscriber that walks away.
                async for _ in chat.events():
                    pass
            if random.random() < 0.1:
                await (run.stop() if random.random() < 0.5 else chat.send("More"))
            seen[f"runs {(await run.wait()).stop_reason}"] += 1
            if random.random() < 0.5:
                await chat.delete(force=True)
        except CallboardError:
            seen["calls that failed"] += 1


async def soak(data: Path, url: str, minutes: float) -> list[dict[str, float]]:
    agents = [
        Agent(name="plain", model="anthropic:mock", tools=[flaky, threaded]),
        Agent(name="shell", model="openai:mock", tools=[flaky, threaded, *coding_tools]),
    ]
    options = {
        "env": {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1"},
        "rules": [Rule("allow", "processSpawn")],
        "approver": lambda _: random.random() < 0.9,
        "limits": Limits(retry_backoff_s=0.05),
        "machine": Faulty(),
    }
    process, samples = psutil.Process(), []
    async with (
        Runtime.open(data, agents=agents, **options) as runtime,
        anyio.create_task_group() as tasks,
    ):
        for number in range(CALLERS):
            tasks.start_soon(caller, runtime, number)
        for _ in range(SAMPLES):
            await anyio.sleep(minutes * 60 / SAMPLES)
            memory = process.memory_info()
            # Mapped pages of the store belong to the page cache, which the OS takes back at will.
            private_mb = round((memory.rss - getattr(memory, "shared", 0)) / 1e6, 1)
            samples.append(
                {"MB": private_mb, "threads": process.num_threads(), "files": process.num_fds()}
            )
            print(samples[-1], dict(seen), flush=True)
        await runtime.workspaces()  # Raises if the runtime has stopped, which would look flat too.
        tasks.cancel_scope.cancel()
    return samples


def main(minutes: str = "30", backend: str = "trio") -> int:
    calls = [("flaky", {}), ("threaded", {}), ("bash", {"command": "echo hello"})]
    script = [[ToolCall("", *each)] for each in calls] + ["Some words to end with. " * 10]
    (HOME / ".data").mkdir(exist_ok=True)
    with TemporaryDirectory(dir=HOME / ".data") as folder:
        (path := Path(folder, "script.json")).write_bytes(msgspec.json.encode(script))
        command = [sys.executable, "-m", "callboard.testing.provider", "--script", path]
        with subprocess.Popen(
            [*command, "--fault-rate", "0.05"], stdout=subprocess.PIPE, text=True
        ) as mock:
            try:
                url = mock.stdout.readline().strip()
                samples = anyio.run(
                    soak, Path(folder, "data"), url, float(minutes), backend=backend
                )
            finally:
                mock.terminate()
    grew = False
    for name in samples[0]:
        early, late = (
            median(each[name] for each in some) for some in (samples[5:10], samples[-5:])
        )
        grew |= late > (early + SLACK[name] if name in SLACK else early * MEMORY_GROWTH)
        print(f"{name}: {early:g} after warming up, {late:g} at the end")
    return int(grew)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
