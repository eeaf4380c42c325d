from callboard.store.catalog import Catalog
from callboard.store.directory import read_only
from tests.examples.kill_team import finish, kill_and_compare


def test_the_team_does_its_work(tmp_path):
    (printed, effects), _ = finish(tmp_path)
    assert "orchestration: completed" in printed
    assert printed.count(": completed by") == 5
    assert printed.count("passed, 1 finding") == 4
    assert "bea: paused ['warning', 'hard']" in printed and "ada: active []" in printed
    assert "pipeline overspend: completed" in printed
    assert (effects["lead childCompleted"], effects["bea assignment"]) == (3, 2)
    with read_only(tmp_path) as store:
        logs = [list(Catalog(store, "default").logs(name))[-1] for name in ("ada", "bea", "cy")]
    assert max(log.started_at for log in logs) < min(log.ended_at for log in logs)


def test_it_ends_the_same_when_it_is_killed(tmp_path):
    assert kill_and_compare(tmp_path, 3) > 0
