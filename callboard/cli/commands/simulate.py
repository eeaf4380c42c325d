"""`callboard simulate`."""

import os
import shlex
import sys
import time
from collections import Counter
from contextlib import closing
from typing import BinaryIO

import click

from callboard.testing.campaign import Tally, load, play


@click.command("simulate")
@click.option(
    "--app",
    metavar="MODULE:NAME",
    help="Your Simulation, agent or list of agents. By default, Callboard's own cast.",
)
@click.option("--seeds", type=click.IntRange(1, 10**7), default=1000, show_default=True)
@click.option("--first", type=click.IntRange(0), default=0, help="The seed to start from.")
@click.option("--jobs", type=click.IntRange(1, 256), default=1, help="How many processes to use.")
@click.option("--keep-going", is_flag=True, help="Do not stop at the first failure.")
@click.option("--seed", type=int, help="Replay this seed alone, and print its timeline.")
@click.option("--verbose", is_flag=True, help="Show commits and subscribers in the timeline too.")
@click.option("--trace", type=click.File("wb"), help="With --seed: write its trace to this file.")
def command(
    app: str | None,
    seeds: int,
    first: int,
    jobs: int,
    keep_going: bool,
    seed: int | None,
    verbose: bool,
    trace: BinaryIO | None,
) -> None:
    """Run agents under random faults on virtual time. It exits with 1 if an invariant breaks."""
    if trace is not None and seed is None:
        raise click.UsageError("--trace needs --seed.")
    if app is not None:
        sys.path.insert(0, os.getcwd())
    simulation = load(app)
    if seed is None:
        tally = _explore(app, range(first, first + seeds), jobs, keep_going)
        if not tally.failures:
            return
        seed = min(tally.failures)
        replay = ["callboard", "simulate", *(["--app", app] if app else []), "--seed", str(seed)]
        click.echo(f"\nReplay the first with: {shlex.join(replay)}\n")
        if simulation.run(seed).ok:
            raise click.ClickException(
                f"Seed {seed} broke {tally.failures[seed]}, but passes when it is replayed. "
                "A model or a tool depends on something that the seed does not fix."
            )
    outcome = simulation.run(seed)
    if trace is not None:
        trace.write(outcome.trace())
    click.echo(simulation.shrink(outcome).report(everything=verbose))
    sys.exit(not outcome.ok)


def _explore(app: str | None, seeds: range, jobs: int, keep_going: bool) -> Tally:
    tally, began = Tally(), time.monotonic()
    bar = click.progressbar(
        seeds,
        label="Seeds",
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
        show_pos=True,
        item_show_func=lambda _: f"{tally.faults.total():,} faults, {len(tally.failures)} failed",
    )
    with bar, closing(play(app, seeds, jobs)) as slices:
        for part in slices:
            tally.merge(part)
            bar.update(part.seeds)
            if bar.hidden and not tally.seeds % 5000:
                click.echo(f"{tally.seeds:,} seeds, {len(tally.failures)} failed", err=True)
            if tally.failures and not keep_going:
                break
    _table("Faults that struck", tally.faults)
    _table("How runs ended", tally.endings)
    for invariant, count in Counter(tally.failures.values()).items():
        broken = [str(seed) for seed, name in tally.failures.items() if name == invariant]
        click.echo(f"{invariant} broke in {count:,}: seeds {', '.join(broken[:10])}")
    click.echo(
        f"{tally.seeds:,} seeds, {tally.simulated_s / 3600:,.1f} simulated hours in "
        f"{time.monotonic() - began:.1f} s: {len(tally.failures) or 'none'} failed."
    )
    return tally


def _table(title: str, counts: Counter[str]) -> None:
    click.echo(title)
    for name, count in counts.most_common():
        click.echo(f"  {name:<18}{count:>10,}")
