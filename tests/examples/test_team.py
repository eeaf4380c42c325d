import signal
from functools import partial
from runpy import run_path

import pytest

from callboard import Runtime
from callboard.store.catalog import Catalog
from callboard.store.directory import read_only
from tests.examples.kill_team import TEAM, finish, kill_and_compare, published, recover, start
from tests.support import virtual_time

DIE_ONCE_PUBLISHED = """
import os, runpy, signal, sys
from callboard.store import keys
from callboard.store.disk import LmdbDisk

commit, left = LmdbDisk.commit, int(sys.argv.pop(1))

def counted(self, changes, drops):
    global left
    commit(self, changes, drops)
    left -= sum(key.startswith(keys.OUTBOX) for key in changes)
    if left <= 0:
        os.kill(os.getpid(), signal.SIGKILL)

LmdbDisk.commit = counted
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_the_team_does_its_work(tmp_path):
    (printed, effects), _ = finish(tmp_path)
    assert "orchestration: completed" in printed
    assert printed.count(": completed by") == 5
    assert printed.count("passed, 1 finding") == 4
    assert "bea: paused ['warning', 'hard']" in printed and "ada: active []" in printed
    assert "pipeline overspend: completed" in printed
    assert (effects["lead childCompleted"], effects["bea assignment"]) == (3, 2)


@pytest.mark.anyio
@virtual_time
async def test_the_three_work_at_the_same_time(opened, monkeypatch):
    monkeypatch.setattr(Runtime, "open", partial(Runtime.open, machine=opened.machine))
    await run_path(str(TEAM))["main"](opened.data)
    with read_only(opened.data) as store:
        logs = [list(Catalog(store, "default").logs(name))[-1] for name in ("ada", "bea", "cy")]
    assert max(log.started_at for log in logs) < min(log.ended_at for log in logs)


def test_it_ends_the_same_when_it_is_killed_with_work_left(tmp_path):
    expected, _ = finish(tmp_path / "whole")
    for quarters in (1, 2, 3):
        events, data = published(expected) * quarters // 4, tmp_path / str(quarters)
        with start(data, ["-c", DIE_ONCE_PUBLISHED, str(events), TEAM]) as process:
            assert process.wait() == -signal.SIGKILL
        assert recover(data, expected)


def test_it_ends_the_same_when_it_is_killed_at_a_random_moment(tmp_path):
    kill_and_compare(tmp_path, 1)
