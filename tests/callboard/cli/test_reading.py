import subprocess
import sys
from datetime import UTC, datetime

import pytest
import trio

from callboard import Agent, AgentRunLog, Runtime, Text
from callboard.cli.logs import branches
from callboard.domain.runtree import run_tree
from callboard.testing import FunctionModel


@pytest.fixture
def embedded(cli):
    """A program's data: a run that ended empty, and a newer one left open. Gives the first's id."""

    async def chatter(request):
        yield Text("No answer.")

    async def hang(request):
        yield Text("Hm.")
        await trio.sleep_forever()

    async def main():
        agents = [
            Agent(name="counter", model=FunctionModel(chatter), output=int),
            Agent(name="sleeper", model=FunctionModel(hang)),
        ]
        async with Runtime.open(cli.data, agents=agents) as runtime:
            log = await (await (await runtime.conversation("a", agent="counter")).send("?")).wait()
            run = await (await runtime.conversation("b", agent="sleeper")).send("?")
            await anext(run.events())
        return log.id

    return trio.run(main)


def test_completed_but_empty_is_plain_to_see(cli, embedded):
    header, row = cli("runs", "--conversation", "a").stdout.splitlines()
    assert row.startswith(embedded)
    assert row[header.index("OUTCOME") :].startswith("completed but empty")
    assert f"└─ {embedded}  completed but empty" in cli("show", embedded).stdout


def test_resume_names_the_runs_whose_agent_is_not_declared(cli, embedded):
    resumed = cli("resume")
    waiting = cli.logs()[0]
    assert (resumed.returncode, waiting["status"]) == (1, "pending")
    assert f"Run {waiting['id']} of conversation b cannot start" in resumed.stderr
    assert "no agent 'sleeper'" in resumed.stderr


def test_show_refuses_an_id_that_is_ambiguous_absent_or_malformed(cli, embedded):
    for start, why in ((embedded[:3], "more digits"), ("f", "has no run f"), ("", "not a run's")):
        assert why in cli("show", start).stderr


def test_the_default_data_directory_is_the_users_own(cli):
    del cli.env["CALLBOARD_DATA"]
    assert cli.env["HOME"] in cli("runs").stderr


def test_listing_runs_loads_neither_the_actors_nor_a_provider(cli, embedded):
    command = [sys.executable, "-X", "importtime", "-m", "callboard", "runs"]
    imports = subprocess.run(command, env=cli.env, capture_output=True, text=True).stderr
    assert "callboard.store.catalog" in imports
    assert "callboard.actors" not in imports
    assert "httpx2" not in imports


def test_the_tree_nests_subagents_and_lists_attempts_side_by_side():
    def log(id, spawner=None, parent=None):
        fixed = dict.fromkeys(("workspace", "conversation", "agent"), "x")
        return AgentRunLog(
            id=id,
            spawned_by_run_id=spawner,
            parent_run_id=parent,
            started_at=datetime.now(UTC),
            **fixed,
        )

    logs = [
        log("unrelated"),
        log("first"),
        log("sub", "first"),
        log("subsub", "sub"),
        log("sub again", "first", "sub"),
        log("second", parent="first"),
    ]
    assert [branch + each.id for branch, each in branches([run_tree(logs, "subsub")])] == [
        "├─ first",
        "│  ├─ sub",
        "│  │  └─ subsub",
        "│  └─ sub again",
        "└─ second",
    ]
