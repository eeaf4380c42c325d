import json

import pytest

from callboard import ToolCall, Usage
from callboard.testing.provider import HttpError

STEPS = [{"id": "a", "description": "Read"}, {"id": "b", "description": "Fix", "depends_on": ["a"]}]
PROPOSAL = {
    "goal": "Ship",
    "roles": [{"name": "coder", "duty": "Code"}],
    "tickets": [{"id": "t", "title": "Build", "role": "coder"}],
    "budget_cents": 250,
}
FINDINGS = [
    ToolCall("1", "add_finding", {"summary": "Typo", "severity": "nit"}),
    ToolCall("2", "add_finding", {"summary": "Leak", "path": "a.py", "line": 3}),
]


@pytest.mark.parametrize(
    ("mode", "reply", "shown"),
    [
        ("plan", ToolCall("1", "submit_plan", {"goal": "G", "steps": STEPS}), "b. Fix (after a)"),
        ("review", FINDINGS, "2 findings\n  [major] a.py:3 Leak\n  [nit] Typo"),
        ("orchestrate", ToolCall("1", "propose_orchestration", PROPOSAL), "t. Build [coder]"),
    ],
)
def test_what_a_mode_hands_in_is_printed_readably(cli, provider, mode, reply, shown):
    provider([reply, "Done."])
    done = cli("run", "Look", "--mode", mode)
    assert (done.returncode, done.stdout.count(shown)) == (0, 1), done.stdout


def test_a_goal_is_followed_through_its_segments_and_succeeds_only_if_completed(cli, provider):
    provider(["One.", ToolCall("1", "complete_goal", {}), "Two.", "Not yet."])
    done = cli("run", "/goal Finish", "--price", "1,1")
    assert done.returncode == 0, done.stderr
    assert done.stdout.index("One.") < done.stdout.index("Two.")
    assert "The goal is completed, after 2 segments" in done.stderr
    cut_short = cli("run", "/goal Finish --max 1", "--price", "1,1")
    assert cut_short.returncode == 1
    assert "The goal is exhausted" in cut_short.stderr


def test_subagents_are_shown_nested_each_with_its_number(cli, provider):
    def script(request):
        first = request.messages[0].text
        if request.turn:
            return f"Finished {first}, at some length."
        below = {"top": ["left", "right"], "left": ["deep"]}.get(first)
        return [ToolCall(n, "task", {"prompt": n}) for n in below] if below else f"I am {first}."

    provider(script)
    lines = cli("run", "top").stdout.splitlines()
    margins = {words.strip(): margin for margin, _, words in (n.rpartition("┆") for n in lines)}
    left, right = margins["Finished left, at some length."], margins["I am right."]
    assert len({"", left, right}) == 3
    assert margins["I am deep."].startswith(f"{left}┆")
    assert margins["Finished top, at some length."] == ""
    assert lines[-1].startswith("✓ delivered")


def test_retry_and_a_fallback_model_get_past_a_model_that_is_down(cli, provider):
    config = cli.folder / "quick.toml"
    config.write_text("limits.model_retries = 0")
    faults = {"gone": HttpError(404, "Gone."), "down": HttpError(503, "Down.")}
    mock = provider(lambda request: faults.get(request.model, "Here."))
    assert cli("run", "Hello", "--model", "openai:gone", "--config", config).returncode == 1
    retried = cli("retry", "--model", "openai:down", "--fallback-model", "openai:up")
    assert retried.returncode == 0, retried.stdout
    assert [each.model for each in mock.requests] == ["gone", "down", "up"]


def test_one_agent_spends_for_all_conversations_and_credits_the_git_user(cli, provider, repo):
    (cli.folder / "home/.gitconfig").write_text("[user]\nname = T\nemail = t@example.invalid\n")
    mock = provider(lambda _: ["Done.", Usage(input_tokens=10)])
    cli("run", "One", "--repo", repo)
    cli("run", "Two", "--model", "openai:other")
    assert [log["agent"] for log in cli.logs()] == ["coder", "coder"]
    assert "T <t@example.invalid>" in mock.requests[0].system


def test_prompt_prints_the_sections_that_a_run_is_sent_and_leaves_nothing(cli, provider):
    skill = cli.folder / "skills/tidy/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: tidy\ndescription: Tidies up.\n---\nSweep.")
    printed = cli("prompt", "Hello", "--skills", "skills", "--json")
    sections = {each["label"]: each for each in map(json.loads, printed.stdout.splitlines())}
    assert "Tidies up." in sections["skills"]["text"]
    assert f"{sum(each['chars'] for each in sections.values()):,}" in printed.stderr
    assert not cli.data.exists()
    mock = provider(["Done."])
    cli("run", "/tidy", "--skills", "skills", "--workspace", "w")
    assert sections["skills"]["text"] in mock.requests[0].system
    assert "Sweep." in mock.requests[0].messages[0].text
    assert cli.logs() == []


def test_a_refused_run_leaves_nothing_behind(cli, provider):
    assert "ANTHROPIC_API_KEY" in cli("run", "Go", "--model", "anthropic:x").stderr
    assert not cli.data.exists()
    provider([])
    assert "no skill" in cli("run", "/skill:none", "--conversation", "c").stderr
    assert "no conversation 'c'" in cli("runs", "--conversation", "c").stderr
