"""`callboard bench`."""

import os
import shutil
import signal
import sys
from collections.abc import AsyncIterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio
import click
import msgspec
from msgspec.structs import asdict, astuple

from callboard.cli import options
from callboard.cli.opening import ending_signals
from callboard.cli.screen import Screen
from callboard.cli.setup_options import allow_option
from callboard.domain.effects import Effect
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import check_range
from callboard.domain.rule import Rule
from callboard.importing import imported
from callboard.load import Call, Measurement, RunShape, measure, scripted_agent
from callboard.runtime import Runtime


@click.command("bench", context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(1, 10**7), default=2000)
@click.option("--concurrency", type=click.IntRange(1, 10**5), default=50, help="Runs at a time.")
@click.option("--turns", type=click.IntRange(1, 10**6), default=5, help="Model turns in a run.")
@click.option("--deltas", type=click.IntRange(1, 10**4), default=20, help="Deltas in a turn.")
@click.option("--delta-chars", type=click.IntRange(1, 1000), default=16)
@click.option("--model-latency-s", default=0.0, help="Before each turn's first delta.")
@click.option(
    "--result-chars", type=click.IntRange(0, 10**6), default=1, help="Of the built-in tool."
)
@click.option("--read-only", is_flag=True, help="Make the built-in tool read-only.")
@click.option(
    "--call",
    "calls",
    type=(str, str),
    multiple=True,
    metavar="MODULE:NAME JSON",
    help="Really call this tool of yours, with these arguments. Repeatable.",
)
@allow_option
@click.option(
    "--backend",
    type=click.Choice(["trio", "asyncio"]),
    default="trio",
    help="A tool that uses asyncio needs asyncio.",
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(exists=True, file_okay=False, writable=True),
    default=".",
    help="A folder on the disk to measure. A store is made in it, and removed.",
)
@options.json_option
def command(
    runs: int,
    concurrency: int,
    calls: tuple[tuple[str, str], ...],
    allow: tuple[Effect, ...],
    backend: str,
    folder: str,
    as_json: bool,
    **given: Any,
) -> None:
    """Measure throughput and latency here, with a scripted model and every event stored."""
    shape = RunShape(**given)
    check_range("--model-latency-s", shape.model_latency_s, 0, 600)
    agent = scripted_agent(shape, [_call(*each) for each in calls])
    rules = [Rule("allow", effect) for effect in allow]
    heard: list[int] = []

    async def hear(signals: AsyncIterator[int], measuring: anyio.CancelScope, data: str) -> None:
        async for number in signals:
            if heard and number == signal.SIGINT:
                shutil.rmtree(data)
                os._exit(128 + number)  # Python's own exit would wait for a tool's thread.
            heard.append(number)
            measuring.cancel()
            screen.notice("Stopping. A running tool may finish first; Ctrl-C quits at once.")
            screen.flush()

    async def run(data: str) -> Measurement | None:
        found = None
        with anyio.open_signal_receiver(*ending_signals()) as signals:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(hear, signals, measuring := anyio.CancelScope(), data)
                async with Runtime.open(data, agents=[agent], rules=rules) as runtime:
                    with measuring:
                        await measure(runtime, 1, 1)  # Warms up, and finds a faulty tool at once.
                        found = await measure(runtime, runs, concurrency, calls_may_fail=True)
                tasks.cancel_scope.cancel()
        return found

    with Screen(as_json) as screen:
        if calls:
            screen.notice(f"Your tools will be called {(runs + 1) * (shape.turns - 1):,} times.")
            if (shape.read_only, shape.result_chars) != (False, 1):
                screen.notice("--read-only and --result-chars do not apply to them.")
            screen.flush()
        with TemporaryDirectory(prefix="callboard-bench-", dir=folder) as data:
            found = anyio.run(run, data, backend=backend)
        if found is None:
            sys.exit(128 + heard[0])
        if as_json:
            setting = {"version": version("callboard"), "backend": backend, "shape": shape}
            screen.record(asdict(found) | setting | {"tools": [name for name, _ in calls]})
        _show(screen, found, backend)


def _show(screen: Screen, found: Measurement, backend: str) -> None:
    screen.line(
        f"{found.runs:,} run{'s' * (found.runs > 1)}, {found.concurrency:,} at a time, "
        f"in {found.seconds:.2f} s on {backend}: "
        f"{found.runs_per_s:,.1f} runs/s, {found.events_per_s:,.0f} events/s"
    )
    screen.line(f"{'ms until':<14}" + "".join(f"{n:>10}" for n in ("p50", "p90", "p99", "max")))
    for label in ("acknowledged", "first text", "done"):
        row = astuple(getattr(found, f"{label.replace(' ', '_')}_ms"))
        screen.line(f"{label:<14}" + "".join(f"{ms:>10,.1f}" for ms in row))
    if found.failed_calls:
        screen.line(f"{found.failed_calls:,} of the tool calls failed. Their runs are counted.")


def _call(name: str, arguments: str) -> Call:
    function = imported(name, Path.cwd())
    try:
        return function, msgspec.json.decode(arguments, type=dict[str, Any])
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"The arguments of {name} must be a JSON object: {error}.") from error
