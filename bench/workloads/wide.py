"""Long histories over real providers, a large repo, and the CLI. No peer and no target."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from time import perf_counter
from types import ModuleType

import anyio

from bench.report import Report, pick
from bench.runner import Bench, Figures
from bench.script import expect


async def _providers(data: Path, turns: int) -> Figures:
    """Only this thread's time counts, since the mock reads the whole history at each request."""
    from callboard import Agent, Runtime, ToolCall, tool
    from callboard.testing import MockProvider

    async def page(n: int) -> str:
        return f"Line {n} of a file.\n" * 50

    def reply(request):
        return ToolCall("", "page", {"n": request.turn}) if request.turn < turns else "Done."

    figures: Figures = {}
    for prefix in ("anthropic", "openai", "openai-responses"):
        agent = Agent(name="a", model=f"{prefix}:mock", tools=[tool(page)])
        with MockProvider(reply, max_recorded=0) as mock:
            async with Runtime.open(data / prefix, agents=[agent], env=mock.env) as runtime:
                run = await (await runtime.conversation("c")).send("Go")
                marks = [time.thread_time() async for e in run.events() if e.type == "toolResult"]
        expect("turns", len(marks), turns)
        span = turns // 5
        for name, first in (("early", 1), (f"near turn {turns}", turns - span - 1)):
            ms = (marks[first + span] - marks[first]) * 1e3 / span
            figures[f"CPU ms/turn over {prefix}, {name}"] = ms
    return figures


async def _search(data: Path, files: int) -> Figures:
    from callboard import Agent, Runtime, Text, ToolCall, coding_tools
    from callboard.testing import FunctionModel

    repo = data / "repo"
    for n in range(files):
        (folder := repo / f"package{n // 1_000}" / f"module{n // 50}").mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"file{n}.py").write_text(
            f"def function_{n}(value):\n    return value + {n}\n" * 20
        )
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        await anyio.run_process(["git", *identity, *command], cwd=repo)
    pattern = rf"def function_{files - 1}\("
    calls = {
        "search": [("search", {"pattern": pattern})],
        "four searches at once": [
            ("search", {"pattern": pattern, "limit": n}) for n in range(2, 6)
        ],
        "find": [("find", {"pattern": f"**/file{files - 1}.py"})],
        "search_files": [("search_files", {"query": f"file{files - 1}"})],
    }
    marks = []

    async def look(request):
        marks.append(perf_counter())
        if request.turn:
            expect("found", f"file{files - 1}.py" in request.messages[-1].content, True)
        for name, arguments in [*calls.values(), []][request.turn]:
            yield ToolCall("", name, arguments)
        yield Text(".")

    agent = Agent(name="a", model=FunctionModel(look), tools=coding_tools)
    async with Runtime.open(data / "search", agents=[agent]) as runtime:
        log = await (await (await runtime.conversation("c", repos=[repo])).send("Go")).wait()
    expect("reply", log.summary, ".")
    return {
        f"s: {name} in {files:,} files": marks[n + 1] - marks[n] for n, name in enumerate(calls)
    }


def _cli(data: Path) -> Figures:
    from callboard.testing import MockProvider

    figures: Figures = {}
    with MockProvider(lambda _: "Hello.") as mock:
        for name, *rest in (("run", "Hi", "--model", "openai:mock"), ("runs",)):
            command = [sys.executable, "-m", "callboard", name, *rest, "--data", data / "cli"]
            for _ in range(2):  # The first also fills the caches.
                began = perf_counter()
                subprocess.run(
                    command, env=os.environ | mock.env, capture_output=True, check=True, input=b""
                )
                figures[f"s: callboard {name}"] = perf_counter() - began
    return figures


async def probe(driver: ModuleType, data: Path, turns: int, files: int) -> Figures:
    figures = await _providers(data, turns) | await _search(data, files)
    return figures | await anyio.to_thread.run_sync(_cli, data)


def compare(bench: Bench) -> Report:
    turns, files = (20, 500) if bench.quick else (300, 100_000)
    ours = [each for each in bench.agent_runtimes if each.ours]
    measure = partial(bench.probe, __name__, turns=turns, files=files)
    figures = bench.medians(ours, measure, rounds=1)
    names = next(iter(figures.values()), {})
    return Report(
        "Wide: long histories, a large repo and the CLI",
        ours,
        {name: pick(figures, name) for name in names},
    )
