import shutil
import signal
import subprocess

from callboard import ToolCall

OFF = ("--sandbox", "off")
SLOW = ToolCall("call", "bash", {"command": "echo begun; sleep 60"})


def test_ctrl_c_on_a_goal_says_how_to_resume_it_and_its_bounds_were_printed(cli, provider):
    provider([SLOW])
    goal = "/goal Finish --budget $2 --max 3 --verify 'make test'"
    process = cli.start("run", goal, "--price", "1,1", "--conversation", "g", *OFF)
    cli.read_until(process.stdout, "│ begun")
    process.send_signal(signal.SIGINT)
    err = process.communicate()[1]
    assert "a budget of $2.00, at most 3 segments, `make test` to verify it" in err
    assert "callboard run '/goal resume' --conversation g --sandbox off" in err


def test_a_run_says_when_it_has_no_repo_or_does_not_use_a_repos_file(cli, provider, repo):
    provider(lambda _: "Done.")
    (repo / "callboard.toml").write_text("")
    twin = shutil.copytree(repo, cli.folder / "other/project")
    assert "--repo NAME=PATH" in cli("run", "Hi", "--repo", repo, "--repo", twin).stderr
    both = cli("run", "Hi", "--repo", repo, "--repo", f"twin={twin}")
    assert both.stderr.count("callboard.toml is not in use") == 2
    assert "worktree: twin" in both.stdout
    cli.folder = repo
    assert "works in an empty folder" in cli("run", "Hi").stderr


def test_a_prompt_in_utf_16_is_refused_and_exit_leaves_a_chat(cli, provider):
    mock = provider([])
    (file := cli.folder / "prompt").write_text("Hello", encoding="utf-16")
    with file.open() as stdin:
        assert "not UTF-8" in cli.start("run", "-", stdin=stdin).communicate()[1]
    assert cli("chat", input="/exit\nHello\n").returncode == 0
    assert not mock.requests


def test_a_closed_stdout_is_no_error_and_an_unwritable_one_gets_one_line(cli, provider):
    provider(["Done."])
    command = cli.start("--version").args[:-1]
    closed = subprocess.run(
        ["sh", "-c", '"$@" >&-', "sh", *command, "run", "Hi"],
        env=cli.env,
        cwd=cli.folder,
        input=b"",
    )
    assert closed.returncode == 0
    with open(__file__) as unwritable:
        assert cli.start("runs", stdout=unwritable).communicate()[1].count("\n") == 1
