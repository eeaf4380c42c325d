import json
import sys

from callboard import Agent, Rule, ToolCall, blocking
from tests.adapters.mcp_client.support import WAYWARD
from tests.adapters.support import STAND_IN, do

TOOLS = '''
import pathlib
from callboard import Agent

pathlib.Path("imported").touch()

def lookup() -> str:
    """Look it up."""
    return "found it"

agents = [Agent(name="clerk", model="openai:clerk", tools=[lookup])]
'''


def test_a_file_that_came_with_a_checkout_imports_nothing_until_it_is_trusted(cli, provider):
    (cli.folder / "shop.py").write_text(TOOLS)
    config = cli.folder / "callboard.toml"
    config.write_text('[agents.clerk]\ntools = ["shop:lookup"]\n')
    mock = provider([ToolCall("1", "lookup", {}), "Done."])
    assert "agents.clerk.tools" in cli("run", "Go").stderr
    assert cli("doctor").returncode == 1
    assert "shop:lookup" in cli("trust", input="n\n").stdout
    assert cli("prompt").returncode == 1
    assert not (cli.folder / "imported").exists()
    cli("trust", "--yes")
    assert cli("run", "Go", "--conversation", "c").returncode == 0
    assert mock.requests[-1].messages[-1].content == "found it"
    config.write_text(config.read_text() + '[isolation]\nsandbox = "off"\n')
    assert "isolation.sandbox" in cli("run", "Go on", "--conversation", "c").stderr


def test_a_conversation_keeps_its_app_its_file_and_its_rules(cli, provider):
    (cli.folder / "shop.py").write_text(TOOLS)
    (cli.folder / "own.toml").write_text('rules = [{decision = "deny", command = "ls"}]')
    mock = provider(["One.", "Two."])
    cli("run", "Go", "--app", "shop:agents", "--config", "own.toml", "--conversation", "c")
    cli("run", "Go on", "--conversation", "c")
    assert [(each.model, "lookup" in each.tools) for each in mock.requests] == [("clerk", True)] * 2
    assert cli("policy", "explain", "ls", "--conversation", "c").stdout.startswith("deny")


def test_mcp_servers_are_used_only_from_a_file_that_is_named(cli, provider):
    server = {"command": sys.executable, "args": ["-S", WAYWARD]}
    (cli.folder / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": server}}))
    mock = provider(["One.", "Two."])
    cli("run", "Go")
    cli("run", "Go", "--mcp-config", ".mcp.json")
    assert ["mcp__s__" in " ".join(each.tools) for each in mock.requests] == [False, True]


def test_an_outside_program_needs_no_model_and_a_missing_one_changes_nothing(cli):
    outside = ("--adapter", "acp", "--sandbox", "off", "--command")
    assert "was not found" in cli("run", "Go", *outside, "no-such-program").stderr
    assert not cli.data.exists()
    done = cli("run", do(["say", "From outside."]), *outside, STAND_IN)
    assert done.returncode == 0, done.stderr
    assert "From outside." in done.stdout


def test_a_file_that_is_found_cannot_replace_a_stored_agent_and_its_rules(cli):
    with blocking.Runtime.open(cli.data) as runtime:
        runtime.put_agent(Agent(name="ops", model="openai:x", rules=[Rule("deny", command="ls")]))
    assert cli("policy", "explain", "ls", "--agent", "ops").stdout.startswith("deny")
    (cli.folder / "callboard.toml").write_text("[agents.ops]")
    assert "replace the stored agent" in cli("policy", "explain", "ls", "--agent", "ops").stderr
