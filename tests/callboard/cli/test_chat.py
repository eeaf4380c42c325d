import re
from itertools import count
from pathlib import Path

from callboard import ToolCall, UserMessage

TEAM = """
[agents.lead]
[agents.critic]
model = "openai:critic"
"""


def test_a_person_steers_pauses_takes_over_hands_back_and_stops(cli, provider, terminal, repo):
    ids = count()

    def script(_):
        return ToolCall(f"c{(n := next(ids))}", "bash", {"command": f"sleep 0.1; echo turn {n}"})

    mock = provider(script)
    screen = terminal("chat", "--repo", repo, "--sandbox", "off")
    screen.expect("/help lists")
    screen.expect(">")
    screen.type("Worx\x7fk", "\r")
    screen.expect("│ turn 0")
    for line, shown in [("use tabs", "steered"), ("/pause", "‖ paused"), ("/resume", "resumed")]:
        screen.type(line, "\r")
        screen.expect(shown)
    screen.type("/takeover", "\r")
    root = Path(re.search(r"files are in (\S+)", screen.expect("/handback ends"))[1])
    (root / "project/greeting.txt").write_text("by hand\n")
    screen.type("/handback go on", "\r")
    screen.expect("steered")
    screen.expect("│ turn")
    screen.type("\x03", "")
    screen.expect("✗ stopped")
    screen.type("\x04", "")
    screen.expect("To go on: callboard chat --conversation")
    assert screen.process.wait() == 0
    said = [each.text for each in mock.requests[-1].messages if isinstance(each, UserMessage)]
    assert said[0] == "Work"
    assert "use tabs" in said[1]
    assert "+by hand" in said[2]


def test_a_script_mentions_retries_and_changes_the_mode_and_survives_mistakes(cli, provider):
    (cli.folder / "callboard.toml").write_text(TEAM)
    mock = provider(lambda request: f"{request.model} here.")
    lines = ["Hi", "@critic look", "/retry", "/mode sideways", "/skill:stop", "/MODE Review", "Go"]
    done = cli("chat", input="\n".join([*lines, "/todo add tests", "/quit", "Unheard"]))
    assert [each.model for each in mock.requests] == ["local", "critic", "critic", "local"]
    assert "add_finding" in mock.requests[-1].tools
    assert "There is no skill 'stop'" in done.stderr
    assert (done.returncode, done.stdout.count("✓ delivered")) == (0, 4)


def test_a_takeover_holds_a_later_run_back(cli, provider):
    mock = provider(["Back."])
    cli("chat", "--conversation", "c", input="/takeover\n")
    held = cli("run", "Go", "--conversation", "c", "--unattended")
    assert (held.returncode, mock.requests) == (1, [])
    assert "A person has taken over." in held.stderr
