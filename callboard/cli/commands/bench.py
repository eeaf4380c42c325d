"""`callboard bench`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio
import click
import msgspec

from callboard.cli import options
from callboard.cli.screen import Screen
from callboard.config.loading import imported
from callboard.domain.agent import Agent
from callboard.domain.errors import InvalidInput
from callboard.load import Call, Measurement, RunShape, measure, scripted_agent
from callboard.runtime import Runtime


@click.command("bench", context_settings={"show_default": True})
@click.option("--runs", type=click.IntRange(1, 10**7), default=2000)
@click.option("--concurrency", type=click.IntRange(1, 10**5), default=50, help="Runs at a time.")
@click.option("--turns", type=click.IntRange(1, 10**6), default=5, help="Model turns in a run.")
@click.option("--deltas", type=click.IntRange(1, 10**4), default=20, help="Deltas in a turn.")
@click.option("--delta-chars", type=click.IntRange(1, 1000), default=16)
@click.option("--model-latency-s", type=click.FloatRange(0, 600), default=0.0)
@click.option("--result-chars", type=click.IntRange(0, 50_000), default=1)
@click.option("--read-only", is_flag=True, help="Make the built-in tool read-only.")
@click.option(
    "--call",
    "calls",
    type=(str, str),
    multiple=True,
    metavar="MODULE:NAME JSON",
    help="Really call this tool of yours, with these arguments. Several take turns.",
)
@click.option("--backend", type=click.Choice(["trio", "asyncio"]), default="trio")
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
    backend: str,
    folder: str,
    as_json: bool,
    **shape: Any,
) -> None:
    """Measure throughput and latency here, with a scripted model and every event stored."""

    async def run(data: str, agent: Agent) -> Measurement:
        async with Runtime.open(data, agents=[agent]) as runtime:
            await measure(runtime, 1, 1)  # Warms up, and finds a faulty tool at once.
            return await measure(runtime, runs, concurrency)

    with Screen(as_json) as screen:
        agent = scripted_agent(RunShape(**shape), [_call(*each) for each in calls])
        with TemporaryDirectory(prefix="callboard-bench-", dir=folder) as data:
            found = anyio.run(run, data, agent, backend=backend)
        if as_json:
            screen.record(found)
        screen.line(
            f"{runs:,} runs, {concurrency:,} at a time, in {found.seconds:.2f} s on {backend}: "
            f"{found.runs_per_s:,.1f} runs/s, {found.events_per_s:,.0f} events/s"
        )
        screen.line(f"{'ms until':<14}" + "".join(f"{n:>10}" for n in ("p50", "p90", "p99", "max")))
        for label in ("acknowledged", "first text", "done"):
            row = msgspec.structs.astuple(getattr(found, f"{label.replace(' ', '_')}_ms"))
            screen.line(f"{label:<14}" + "".join(f"{ms:>10,.1f}" for ms in row))


def _call(name: str, arguments: str) -> Call:
    try:
        return imported(name, Path.cwd()), msgspec.json.decode(arguments, type=dict[str, Any])
    except msgspec.MsgspecError as error:
        raise InvalidInput(f"The arguments of {name} must be a JSON object: {error}.") from error
