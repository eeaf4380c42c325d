import json
import signal

import pytest

from callboard import ToolCall, blocking

CONFIG = """
[agents.coder]
[agents.aide]
"""


def bash(command, id="call"):
    return ToolCall(id, "bash", {"command": command})


def script(request):
    """It asks for leave if it is told to tidy, so a run waits for as long as a test likes."""
    texts = [getattr(each, "text", "") for each in request.messages]
    if request.turn == 0 and "Tidy" in texts[-1]:
        return bash("rm -f a; echo removed")
    return "Heard you." if any("gently" in each for each in texts) else "Done."


@pytest.fixture
def url(cli, provider):
    provider(script)
    (cli.folder / "callboard.toml").write_text(CONFIG)
    server = cli.start("serve", "--port", "0", "--sandbox", "off")
    return cli.read_until(server.stderr, "Serving on").split()[-1]


def test_a_second_terminal_tails_steers_approves_and_stops(cli, url):
    run = cli.start("run", "Tidy up", "--conversation", "first")
    approval = cli.read_until(run.stderr, "callboard approve").split()[-1].strip("`.")
    tail = cli.start("tail")
    cli.read_until(tail.stderr, f"callboard approve {approval}")
    assert "Queued" in cli("steer", "Do it gently").stderr

    other = cli.start("run", "Tidy more", "--conversation", "second", "--agent", "coder")
    cli.read_until(other.stderr, "callboard approve")
    other.send_signal(signal.SIGTERM)
    assert "goes on in the server" in other.communicate()[1]
    assert "name one: first, second" in cli("stop").stderr
    assert "Stopped 1 run in second" in cli("stop", "second").stderr

    assert cli("approve", approval[:8]).returncode == 0
    for process in (run, tail):
        out, err = process.communicate()
        assert process.returncode == 0, err
        assert out.count("│ removed") == out.count("Heard you.") == 1


def test_what_a_server_cannot_honour_is_refused_and_the_rest_goes_through_it(cli, url, repo):
    refused = cli("run", "Hi", "--allow", "gitPush", "--sandbox", "off", "--model", "openai:x")
    assert refused.returncode == 1
    assert refused.stderr.startswith("Error: --model, --allow, --sandbox cannot apply")
    assert refused.stderr.count("\n") == 1
    assert "needs a price" in cli("run", "Hi", "--max-cost", "1").stderr
    assert "Denied 1 time" in cli("run", "Tidy up", "--unattended").stderr
    assert cli("policy", "explain", "git push").stdout.startswith("prompt:")
    ticket = cli("tickets", "create", "Sweep", "--assignee", "aide", "--repo", "project", "--json")
    assert json.loads(ticket.stdout)["status"] == "completed", ticket.stderr
    assert len(cli.logs()) == 2
    assert "needs autonomous" in cli("run", "/goal Tidy --max 2").stderr


def test_url_reaches_a_server_elsewhere_with_a_token_from_the_environment(cli, url):
    token = (cli.data / "token").read_text().strip()
    cli.env["CALLBOARD_DATA"] = str(elsewhere := cli.folder / "elsewhere")
    assert "CALLBOARD_TOKEN" in cli("approvals", "--url", url).stderr
    cli.env["CALLBOARD_TOKEN"] = token
    assert "Done." in cli("chat", "--url", url, "--conversation", "far", input="Hi\n").stdout
    assert "✓ delivered" in cli("retry", "--url", url).stdout
    assert cli("delete", "far", "--url", url).returncode == 0
    assert "no conversation 'far'" in cli("tail", "far", "--url", url).stderr
    assert not elsewhere.exists()
    with blocking.connect(url, token=token) as runtime:
        cli.env["CALLBOARD_TOKEN"] = runtime.tokens.issue("ada")
        assert "needs the role operator" in cli("run", "Hi", "--url", url, "--unattended").stderr
        assert runtime.conversations() == []
    assert cli("run", "Hi", "--url", url).returncode == 0


def test_beside_a_plain_run_tail_watches_and_the_others_say_what_to_do(cli, provider, terminal):
    provider(script)
    screen = terminal("run", "Tidy up", "--sandbox", "off")
    screen.expect("Allow it?")
    tail = cli.start("tail")
    cli.read_until(tail.stderr, "Answer in the terminal")
    approval = json.loads(cli("approvals", "--json").stdout)["id"]
    assert "Type the line into the terminal" in cli("steer", "Gently").stderr
    assert "Press Ctrl-C in its terminal" in cli("stop").stderr
    assert "Type the answer into its terminal" in cli("approve", approval).stderr
    screen.type("y")
    assert "│ removed" in tail.communicate()[0]
    assert tail.returncode == 0


def test_after_a_crash_tail_does_not_wait_and_stop_closes_the_run(cli, provider, terminal):
    provider(script)
    screen = terminal("run", "Tidy up", "--sandbox", "off")
    screen.expect("Allow it?")
    screen.process.kill()
    screen.process.wait()
    assert "callboard resume" in cli("tail").stderr
    assert "Stopped 1 run" in cli("stop").stderr
    assert cli.logs()[0]["stop_reason"] == "stopped"
