import json

import pytest

from callboard import InvalidInput
from callboard.config.loading import load_config

APP = """
from callboard import Agent, Text, ToolCall, ToolResult, Usage
from callboard.testing import FunctionModel

HANDED = {
    "submit_plan": {"goal": "Ship", "steps": [{"id": "a", "description": "Write"}]},
    "propose_orchestration": {
        "goal": "Ship",
        "roles": [{"name": "writer", "duty": "Write"}],
        "tickets": [{"id": "a", "title": "Write it", "role": "writer"}],
        "budget_cents": 100,
    },
}

async def reply(request):
    for tool in request.tools:
        if tool.name in HANDED and not isinstance(request.messages[-1], ToolResult):
            yield ToolCall("", tool.name, HANDED[tool.name])
    yield Text("Done \\x1b[2J.")
    yield Usage(cost_cents=3)

def shout(step):
    return step.input["word"].upper()

agents = [
    Agent(name="ann", model=FunctionModel(reply), budget_policy="small", checker="bob"),
    Agent(name="bob", model=FunctionModel(reply)),
]
"""
A_DAY_AGO = """
import time
from callboard.supervision import Source

Source.now = lambda _: time.time() - 86_400
"""
CONFIG = """
[budget_policies.small]
monthly_cents = 2

[pipelines.loud]
steps = [
  { id = "shout", function = "app:shout" },
  { id = "say", agent = "bob", prompt = "Say it.", needs = ["shout"] },
]

[pipelines.alarm]
triggers = [{ event = "BudgetThresholdCrossed", where = { threshold = "hard" } }]
steps = [{ id = "tell", agent = "bob", prompt = "Look into it." }]
"""
SETUP = ("--config", "team.toml", "--app", "app:agents", "--sandbox", "off")


@pytest.fixture
def team(cli):
    (cli.folder / "app.py").write_text(APP)
    (cli.folder / "team.toml").write_text(CONFIG)
    cli.env["CALLBOARD_RECALL"] = "off"

    def records(*arguments):
        done = cli(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return records


def test_a_ticket_is_worked_and_checked_and_its_overspend_starts_a_pipeline(cli, team):
    [ticket] = team("tickets", "create", "Fix it", "--assignee", "ann", *SETUP)
    assert (ticket["status"], ticket["delivered"]) == ("completed", True)
    assert (
        "\x1b" not in (shown := cli("tickets", "show", ticket["id"]).stdout) and "Fix it" in shown
    )
    assert [run["pipeline"] for run in team("pipelines", "list", "--status", "completed")] == [
        "alarm"
    ]
    assert [check["status"] for check in team("checks")] == ["passed"]
    assert "no budget for 'anne'" in cli("budget", "anne").stderr
    ann = cli("budget", "ann").stdout.splitlines()[1].split()
    assert ann[2:6] == ["$0.0300", "$0.0200", "paused", "warning"]
    assert [(each["agent"], each["status"]) for each in team("presence")] == [
        ("ann", "paused"),
        ("bob", "active"),
    ]


def test_a_pipeline_runs_with_its_input_and_fails_the_command_if_it_fails(cli, team):
    [run] = team("pipelines", "start", "loud", "--input", '{"word": "hey"}', *SETUP)
    assert (run["steps"]["shout"]["output"], run["cost_cents"]) == ("HEY", 3)
    failed = cli("pipelines", "start", "loud", *SETUP)
    assert failed.returncode == 1 and "TypeError" in failed.stdout


def test_work_fires_a_follow_up_that_has_come_due(cli, team):
    adding = ("follow-ups", "add", "c", "Look", "--agent", "bob", "--after", "3600", *SETUP)
    (cli.folder / "app.py").write_text(APP + A_DAY_AGO)
    team(*adding)
    (cli.folder / "app.py").write_text(APP)
    assert "To do them: callboard work" in cli("resume").stderr
    assert "1 run ended, 1 delivered" in cli("work", *SETUP).stderr
    assert [each["status"] for each in team("follow-ups", "list")] == ["done"]


def test_a_proposal_and_a_plan_are_approved(team):
    def handed_in(mode):
        return team("run", "Ship", "--agent", "bob", "--mode", mode, *SETUP)[-1]["log"]["id"]

    [ended] = team("proposals", "approve", handed_in("orchestrate"), "--cast", "writer=bob", *SETUP)
    assert ended["status"] == "completed"
    assert team("proposals", "approve-plan", handed_in("plan"), *SETUP)[-1]["log"]["mode"] == "chat"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('steps = [{ id = "a", agnet = "x" }]', "Unknown key `agnet`, in pipelines.p.steps"),
        ('steps = [{ id = "a", function = "nowhere:f" }]', "in pipelines.p: Cannot load"),
        ('steps = [{ id = "a", function = "os:getcwd" }]\nrepos = ["x"]', "no repo 'x'"),
        ('steps = []\ntriggers = [{ event = "Rain" }]', "no domain event 'Rain'"),
    ],
)
def test_a_wrong_pipeline_in_the_file_is_named(tmp_path, text, message):
    (path := tmp_path / "callboard.toml").write_text(f"[pipelines.p]\n{text}")
    with pytest.raises(InvalidInput, match=message):
        load_config(path)
