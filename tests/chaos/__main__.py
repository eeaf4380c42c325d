"""Kill loaded runtimes at random moments, and check what they leave. Exits 1 on a violation."""

import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.chaos.campaign import Round, warm_up


@click.command(help=__doc__)
@click.option("--kills", type=click.IntRange(1), default=100)
@click.option("--seed", type=int, default=lambda: random.randrange(10**6))
@click.option("--data", type=click.Path(exists=True), help="A directory on the disk to test.")
def main(kills, seed, data):
    scratch = Path(tempfile.mkdtemp(prefix="callboard-chaos-", dir=data))
    warm_up(scratch)
    luck, tally, failed, began = random.Random(seed), Counter(), 0, time.monotonic()
    left = kills
    while left:
        left -= (count := min(luck.randint(1, 8), left))
        round_ = Round(scratch / f"round-{left}", luck.random())
        if violations := round_.play(count):
            failed += 1
            print(f"In {round_.folder}:", *violations[:5], sep="\n  ", flush=True)
        else:
            shutil.rmtree(round_.folder)
        tally += round_.tally
        if left and (left + count) // 100 > left // 100 and tally["kills"] >= 100:
            print(f"{tally['kills']:,} kills, {failed} rounds failed", flush=True)
    for name, count in tally.items():
        print(f"  {name:<24}{count:>10,}")
    print(f"Seed {seed}, {time.monotonic() - began:.0f} s: {failed or 'no'} rounds failed.")
    if not failed:
        shutil.rmtree(scratch)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
