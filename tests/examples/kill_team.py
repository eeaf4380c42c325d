"""Kill examples/team.py at random moments: `python -m tests.examples.kill_team [KILLS]`."""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from callboard import AgentRunCompleted
from callboard.store.catalog import Catalog, outbox
from callboard.store.directory import read_only
from callboard.store.maintenance.verify import verify

TEAM = Path(__file__).parents[2] / "examples/team.py"


def start(data, program=(TEAM,)):
    process = subprocess.Popen([sys.executable, *program, data], stdout=subprocess.PIPE, text=True)
    process.stdout.readline()
    return process


def finish(data):
    """What it printed, how often each reaction took effect, and how long the work took."""
    with start(data) as process:
        printed = process.stdout.read()
    assert process.returncode == 0
    assert verify(data).flaws == []
    with read_only(data) as store:
        logs, events = list(Catalog(store, "default").logs()), list(outbox(store, 0))
    effects = Counter(f"{log.agent} {log.wake_reason}" for log in logs if not log.parent_run_id)
    effects.update(type(e).__name__ for e in events if type(e) is not AgentRunCompleted or e.final)
    return (printed, effects), (events[-1].at - logs[-1].started_at).total_seconds()


def kill_and_compare(folder, kills, seed=0):
    """Return how many of the kills cut the work short."""
    expected, seconds = finish(folder / "whole")
    chance, cut_short = random.Random(seed), 0
    for n in range(kills):
        with start(data := folder / str(n)) as process:
            time.sleep(chance.uniform(0, seconds))
            process.kill()
        cut_short += recover(data, expected)
    return cut_short


def recover(data, expected):
    """Finish what a kill left, and return whether there was work left."""
    with read_only(data) as store:
        cut_short = sum(1 for _ in outbox(store, 0)) < published(expected)
    outcome, _ = finish(data)
    assert outcome == expected, f"Kill {data.name} ended with {outcome}, not {expected}."
    return cut_short


def published(outcome):
    return sum(count for name, count in outcome[1].items() if " " not in name)


if __name__ == "__main__":
    kills = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    with tempfile.TemporaryDirectory() as scratch:
        cut_short = kill_and_compare(Path(scratch), kills, time.time_ns())
    print(f"All {kills} ended the same. {cut_short} were killed with work left.")
