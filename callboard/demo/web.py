"""`callboard demo --web`: serves a scripted team, and keeps it busy."""

import os
import signal
import sys
import webbrowser
from itertools import cycle, islice
from tempfile import TemporaryDirectory
from typing import Final

import click
import trio

from callboard.demo import team
from callboard.domain.limits import Limits
from callboard.domain.modes import Mode
from callboard.runtime import Runtime
from callboard.server import Server, answer_later, serve

TICKET_EVERY_S: Final = 4
TICKETS: Final = 300
CHORES: Final = [
    ("Speed up the cart query", "backend"),
    ("Rewrite the refund guide", "writer"),
    ("Retry failed webhooks", "backend"),
    ("Triage this week's reports", "lead"),
    ("Tune the disk alert", "oncall"),
]
OPENINGS: Final[list[tuple[str, str, Mode, str]]] = [
    ("night-alerts", "oncall", "chat", team.OUTAGE),
    ("payments-plan", "lead", "plan", team.PLAN),
    ("gift-cards", "lead", "orchestrate", team.LAUNCH),
    ("dependency-audit", "reviewer", "chat", team.AUDIT),
    ("checkout-rounding", "backend", "chat", team.FIX),
]


def present() -> None:
    with TemporaryDirectory(prefix="callboard-demo-") as data:
        trio.run(_serve, data)


async def _serve(data: str) -> None:
    opening = Runtime.open(
        data,
        agents=team.agents(),
        pipelines=[team.RELEASE],
        approver=answer_later,
        limits=Limits(retry_backoff_s=0.1, shutdown_grace_s=0),
    )
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with (
            opening as runtime,
            serve(runtime, server := Server()) as url,
            trio.open_nursery() as tasks,
        ):
            tasks.start_soon(_keep_busy, runtime)
            link = f"{url}/#code={server.keyring.sign_in_code()}"
            click.echo(
                "The team is scripted: its words and costs are made up. The runtime is real."
            )
            click.echo(f"Console: {link}")
            click.echo(
                f"The link works once. After that, use the token in {server.keyring.owner_file}"
            )
            click.echo("Ctrl-C ends the demo, and deletes its data.")
            if _has_screen():
                tasks.start_soon(_open_browser, link)
            await anext(signals)
            tasks.cancel_scope.cancel()


def _has_screen() -> bool:
    """Without one, `webbrowser` would start a text browser, which cannot show the console."""
    graphical = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    return bool(graphical) and sys.stdout.isatty()


async def _open_browser(link: str) -> None:
    await trio.to_thread.run_sync(webbrowser.open, link, abandon_on_cancel=True)


async def _keep_busy(runtime: Runtime) -> None:
    await runtime.create_ticket("Choose a name for the loyalty scheme")
    await runtime.start_pipeline(team.RELEASE.name)
    for name, agent, mode, task in OPENINGS:
        chat = await runtime.conversation(name, agent=agent, mode=mode)
        run = await chat.send(task, author="demo")
    async for event in run.events():
        if event.type == "toolCall":
            await chat.send(team.STEER, author="demo")
            break
    for title, agent in islice(cycle(CHORES), TICKETS):
        await runtime.create_ticket(title, assignee=agent)
        await trio.sleep(TICKET_EVERY_S)
