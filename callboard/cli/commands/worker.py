"""`callboard worker`."""

import logging
import signal
import tempfile
from pathlib import Path
from typing import Any

import click

from callboard.cli import options, setup_options
from callboard.cli.setup import Leave, Setup
from callboard.domain.agent import DEFAULT_WORKSPACE


@click.command("worker")
@options.cluster_options
@click.option(
    "--files",
    type=click.Path(file_okay=False),
    help="Where worktrees go, such as a volume that all workers share. By default, in --data.",
)
@setup_options.config_options
@setup_options.allow_options
@options.data_option
def command(nats: str, setup: Setup, leave: Leave, data: Path, **more: Any) -> None:
    """Hold shards of a cluster. At SIGTERM or Ctrl-C, hand them on without failing a run."""
    import anyio

    from callboard.cli.casting import declared
    from callboard.cluster.address import logger
    from callboard.server.dispatcher import answer_later

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    opening = declared(setup.or_file_here(), leave, DEFAULT_WORKSPACE).options
    anyio.run(_work, nats, data, {"approver": answer_later} | opening, more)


async def _work(url: str, data: Path, opening: dict[str, Any], more: dict[str, Any]) -> None:
    import anyio

    from callboard.cluster.address import logger
    from callboard.cluster.worker import Worker
    from callboard.runtime import Runtime

    # What is wrong with the agents ends the command, where it would fail each shard in turn.
    with tempfile.TemporaryDirectory() as scratch:
        async with Runtime.open(scratch, **opening):
            pass
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with Worker.open(url, data, **opening, **more) as worker:
            plan = worker.cluster.plan
            logger.info("Joined %s. Shards: %d.", worker.cluster.name, plan.shards)
            if not any(opening.get(name) for name in ("agents", "tools", "models")):
                logger.warning("With no --app or --config, it can run only stored agents.")
            await anext(signals)
            logger.info("Handing on. A tool that is running may finish first.")
