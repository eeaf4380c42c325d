import json
import time
from datetime import timedelta

import pytest

from callboard import InvalidInput, IsolationSettings, Limits, coding_tools, maintenance
from callboard.store import keys
from callboard.store.batch import encode
from tests.store.released import load, stored
from tests.store.released.scene import Scene, do, stage_everything
from tests.support import ask, git_repo

pytestmark = pytest.mark.anyio

DAY_S = 86_400


@pytest.fixture
def anyio_backend():
    return "trio"


def days_ago(days):
    return Scene(start=time.time() - days * DAY_S)


def verdicts(data, days, **options):
    heard = []
    pruned = maintenance.prune(data, timedelta(days), report=heard.append, **options)
    return pruned, {old.conversation: old.kept_because for old in heard}


async def say(scene, data, *names):
    async with scene.open(data) as runtime:
        for name in names:
            await ask(await runtime.conversation(name, agent="conversation"))


async def test_only_what_has_been_quiet_for_so_long_goes(tmp_path, store_command):
    data = tmp_path / "data"
    await say(days_ago(40), data, "old", "revived")
    await say(days_ago(20), data, "new", "revived")
    before = stored(data)

    dry = store_command("prune", "--older-than", "30D", "--dry-run", "--json")
    assert [json.loads(line)["conversation"] for line in dry.stdout.splitlines()] == ["old"]
    assert stored(data) == before
    done = store_command("prune", "--older-than", "30d")
    assert "delete default/old" in done.stdout
    assert "deleted: 1. Outbox entries: 6." in done.stdout

    assert maintenance.verify(data).flaws == []
    async with days_ago(0).open(data) as runtime:
        assert [info.name for info in await runtime.conversations()] == ["new", "revived"]
        assert len(await (await runtime.conversation("revived")).messages()) == 4


async def test_the_outbox_goes_on_counting_after_all_has_been_pruned(tmp_path):
    await say(days_ago(9), tmp_path, "a", "b")
    assert verdicts(tmp_path, 1)[0].deleted == 2
    assert maintenance.verify(tmp_path).rows["outbox"] == 1
    async with days_ago(9).open(tmp_path) as runtime:
        log = await ask(await runtime.conversation("a", agent="conversation"))
        budget = await runtime.budget("conversation", f"{log.ended_at:%Y-%m}")
    assert (budget.spent_cents, maintenance.verify(tmp_path).flaws) == (3, [])


async def test_what_is_in_use_stays(tmp_path):
    scene = days_ago(9)
    async with scene.open(tmp_path / "live", limits=Limits(shutdown_grace_s=0)) as runtime:
        await stage_everything(scene, runtime)
        await (await runtime.conversation("in a goal")).control_goal("pause")
        await (await runtime.conversation("idle", agent="conversation")).take_over()
        await runtime.budget("conversation")
    pruned, found = verdicts(tmp_path / "live", 1)
    assert found == {
        **dict.fromkeys(("in a tool", "in a subagent", "in an approval"), "a run is open"),
        "taken over": "a run is open",
        "in a goal": "its goal is paused",
        "idle": "a person has taken it over",
        "finished": None,
    }
    left = maintenance.verify(tmp_path / "live")
    assert (pruned.deleted, left.rows["conversations"], left.flaws) == (2, 6, [])


@pytest.mark.parametrize("cursor", [None, 0])
async def test_what_a_reaction_has_not_consumed_stays(tmp_path, cursor):
    await say(days_ago(9), tmp_path / "first", "a")
    rows = stored(tmp_path / "first")
    del rows[keys.CURSORS + b"goals"]
    rows |= {} if cursor is None else {keys.CURSORS + b"goals": encode(cursor)}
    data = load(rows, tmp_path / "data")
    assert verdicts(data, 1)[1] == {"a": "a reaction has yet to hear of it"}
    assert stored(data) == rows


async def test_unpushed_work_stays_and_a_clean_worktree_goes(tmp_path):
    data, repo = tmp_path / "data", git_repo(tmp_path / "repo", {"a": "a"})
    commands = {"clean": "true", "dirty": "touch b", "ahead": "git commit --allow-empty -m Work"}
    isolation = IsolationSettings(sandbox="off")
    async with days_ago(9).open(data, *coding_tools, isolation=isolation) as runtime:
        for name, command in commands.items():
            chat = await runtime.conversation(name, agent="conversation", repos=[repo])
            await ask(chat, do(("bash", {"command": command})))
    expected = {
        "clean": None,
        "dirty": "repo has uncommitted changes",
        "ahead": "repo has 1 unpushed commit",
    }
    for dry_run, left in ((True, 3), (False, 2)):
        assert verdicts(data, 1, dry_run=dry_run)[1] == expected
        assert len(list(data.glob("workspaces/*/conversations/*"))) == left


@pytest.mark.parametrize("age", ["30", "-1d", "3m", "", "9999999w"])
def test_an_age_that_is_unclear_or_absurd_is_refused(data, rows, store_command, age):
    assert store_command("prune", "--older-than", age).exit_code in (1, 2)
    with pytest.raises(InvalidInput):
        maintenance.prune(data, timedelta(-1))
    assert stored(data) == rows
