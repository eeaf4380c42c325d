"""Putting a scripted load on a runtime, and timing it."""

from collections.abc import AsyncIterator, Callable, Sequence
from itertools import count
from time import perf_counter
from typing import Any, Final

import anyio
from msgspec import Struct

from callboard.domain.agent import Agent
from callboard.domain.errors import CallboardError, InvalidInput
from callboard.domain.events import Done, Text, ToolCall, ToolResult
from callboard.domain.model import Part, Request
from callboard.harness.tool import MAX_RESULT_CHARS, Tool, as_tool
from callboard.testing.scripted import FunctionModel
from callboard.workspace import Workspace

AGENT: Final = "load"

Call = tuple[Callable[..., Any], dict[str, Any]]


class RunShape(Struct, frozen=True, kw_only=True):
    """Every turn but the last ends in one tool call. The defaults are the standard run."""

    turns: int = 5
    deltas: int = 20
    delta_chars: int = 16
    model_latency_s: float = 0
    result_chars: int = 1
    read_only: bool = False


class Percentiles(Struct, frozen=True):
    p50: float
    p90: float
    p99: float
    max: float


class Measurement(Struct, frozen=True, kw_only=True):
    """Each latency counts from the call that gets the run's conversation."""

    runs: int
    concurrency: int
    seconds: float
    runs_per_s: float
    events_per_s: float
    failed_calls: int
    acknowledged_ms: Percentiles
    first_text_ms: Percentiles
    done_ms: Percentiles


def scripted_agent(shape: RunShape, calls: Sequence[Call] = ()) -> Agent:
    """An agent that makes these calls in turn, or else calls a tool that returns at once."""

    async def echo(n: int) -> str:
        """Return some text."""
        return result

    if len(calls) >= shape.turns:
        raise InvalidInput(
            f"Each turn but the last makes one call, so these need at least {len(calls) + 1} turns."
        )
    result, delta = "r" * shape.result_chars, Text("d" * shape.delta_chars)
    tools = [as_tool(function) for function, _ in calls] or [
        Tool(echo, read_only=shape.read_only, max_result_chars=max(len(result), MAX_RESULT_CHARS))
    ]

    async def reply(request: Request) -> AsyncIterator[Part]:
        turn = request.turn
        if shape.model_latency_s:
            await anyio.sleep(shape.model_latency_s)
        for _ in range(shape.deltas):
            yield delta
        if turn < shape.turns - 1:
            arguments = calls[turn % len(calls)][1] if calls else {"n": turn}
            yield ToolCall(f"call-{turn}", tools[turn % len(tools)].spec.name, arguments)

    distinct = {tool.spec.name: tool for tool in tools}
    if len(distinct) < len({function for function, _ in calls}):
        raise InvalidInput("Two of the tools have the same name.")
    return Agent(name=AGENT, model=FunctionModel(reply), tools=list(distinct.values()))


_rounds: Final = count()


async def measure(
    workspace: Workspace, runs: int, concurrency: int, *, calls_may_fail: bool = False
) -> Measurement:
    """Do each run in a new conversation and read all its events. A failure voids the figures."""
    times: tuple[list[float], list[float], list[float]] = [], [], []
    names = (f"load-{number}-{n}" for number in [next(_rounds)] for n in range(runs))
    failures: list[str] = []
    events, failed_calls, concurrency = 0, 0, min(concurrency, runs)

    async def caller() -> None:
        nonlocal events, failed_calls
        for name in names:
            began = perf_counter()
            run = await (await workspace.conversation(name, agent=AGENT)).send("Go")
            times[0].append(perf_counter() - began)
            silent, called = True, ""
            async for event in run.events():
                if silent and type(event) is Text:
                    silent = False
                    times[1].append(perf_counter() - began)
                elif type(event) is ToolCall:
                    called = event.name
                elif type(event) is ToolResult and event.is_error:
                    failed_calls += 1
                    if not calls_may_fail:
                        failures.append(f"A call of {called} failed: {event.content}")
                        await run.stop()
                elif type(event) is Done and not event.log.delivered:
                    failures.append(f"A run failed: {event.log.summary}")
            times[2].append(perf_counter() - began)
            events += event.seq
            if failures:
                return

    start = perf_counter()
    async with anyio.create_task_group() as callers:
        for _ in range(concurrency):
            callers.start_soon(caller)
    seconds = perf_counter() - start
    if failures:
        raise CallboardError(failures[0])
    acknowledged, first_text, done = map(_percentiles, times)
    return Measurement(
        runs=runs,
        concurrency=concurrency,
        seconds=seconds,
        runs_per_s=runs / seconds,
        events_per_s=events / seconds,
        failed_calls=failed_calls,
        acknowledged_ms=acknowledged,
        first_text_ms=first_text,
        done_ms=done,
    )


def _percentiles(seconds: list[float]) -> Percentiles:
    ms = sorted(each * 1e3 for each in seconds)
    return Percentiles(*(ms[round(share * (len(ms) - 1))] for share in (0.5, 0.9, 0.99, 1)))
