import json

from callboard import ToolCall

RUN = ("run", "Tidy up", "--sandbox", "off")


def bash(command, id="call"):
    return ToolCall(id, "bash", {"command": command})


def test_the_terminal_shows_the_whole_command_and_takes_once_always_and_deny(provider, terminal):
    sly = "rm -f a #\x1b[8m\u200b\r" + "\ntrue" * 30 + "\necho last"
    calls = [bash(sly, "1"), bash("rm -f b", "2"), bash("rm -f b", "3"), bash("rm -f c", "4")]
    mock = provider([*calls, "Done."])
    screen = terminal(*RUN)
    question = screen.expect("n deny").partition("asks for bash")[2]
    assert r"rm -f a #\x1b[8m\u200b\r" in question
    assert question.count("│ true") == 30
    screen.type("yes, but be careful")
    screen.expect("n deny")
    assert len(mock.requests) == 1, "a sentence steers, and answers nothing"
    screen.type("y")
    assert "allow `rm -f b`" in screen.expect("a always")
    screen.type("a")
    assert "│ rm -f c" in screen.expect("asks for bash") + screen.expect("n deny")
    screen.type("N")
    screen.expect("✓ delivered")
    results = [each for each in mock.requests[-1].messages if hasattr(each, "is_error")]
    assert ["Denied" in each.content for each in results] == [False, False, False, True]


def test_unattended_denies_at_once_and_says_so_and_allow_gives_leave(cli, provider, terminal):
    mock = provider(lambda request: "Done." if request.turn else bash("rm -f a; echo removed"))
    screen = terminal(*RUN, "--unattended")
    assert "rm -f a" in screen.expect("--allow EFFECT").partition("Denied 1 time")[2]
    assert screen.process.wait() == 0
    assert "Denied" not in cli(*RUN, "--unattended", "--allow", "fileDelete").stderr
    assert mock.requests[-1].messages[-1].content == "removed\n"


def test_a_question_outlives_a_kill_and_approve_lets_the_run_finish(cli, provider, terminal):
    mock = provider([bash("rm -f a; echo removed"), "Done."])
    screen = terminal(*RUN)
    screen.expect("Allow it?")
    screen.process.kill()
    screen.process.wait()
    pending = json.loads(cli("approvals", "--json").stdout)
    resumed = cli("resume", "--sandbox", "off", input="y\n")
    assert resumed.returncode == 1, "a pipe is no person"
    assert f"callboard approve {pending['id']}" in resumed.stderr
    approved = cli("approve", pending["id"][:6], "--sandbox", "off")
    assert approved.returncode == 0, approved.stderr
    assert "removed\n" in [getattr(each, "content", "") for each in mock.requests[-1].messages]


def test_policy_explain_names_the_rule_and_allow_does_not_lift_a_denial(cli):
    (cli.folder / "callboard.toml").write_text('rules = [{decision="deny", effect="gitPush"}]')
    explained = cli("policy", "explain", "ls && git push", "--allow", "gitPush", "--sandbox", "off")
    assert explained.stdout.startswith("deny: `git push`")
    assert 'workspace\'s rule "deny gitPush"' in explained.stdout
    verdict = cli("policy", "explain", "--effect", "gitCommit", "--mode", "plan", "--json")
    assert json.loads(verdict.stdout)["findings"][0]["scope"] == "mode"
    assert not cli.data.exists()
