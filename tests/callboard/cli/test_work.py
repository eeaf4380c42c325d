import json
import stat
import subprocess

from callboard import ToolCall


def git(repo, *arguments, **options):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.invalid"]
    command = ["git", "-C", repo, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, **options).stdout.decode()


def test_work_is_diffed_exported_and_only_then_deleted(cli, provider, repo):
    provider([ToolCall("1", "write", {"path": "new.txt", "content": "a\r\n"}), "Done."])
    done = cli("run", "Add it", "--repo", repo, "--conversation", "my fix")
    assert "callboard diff 'my fix'" in done.stderr
    assert "callboard export-branch 'my fix'" in done.stderr
    git(repo, "apply", input=cli.start("diff").stdout.buffer.read())
    assert (repo / "new.txt").read_bytes() == b"a\r\n"
    assert "would lose work" in cli("delete", "my fix").stderr
    assert cli("export-branch", "my fix").returncode == 0
    assert git(repo, "show", "callboard/my-fix:new.txt") == "a\r\n"
    assert cli("delete", "my fix").returncode == 0
    assert not list(cli.data.glob("workspaces/*/conversations/*"))


def test_a_pull_request_can_be_pinned(cli, provider, repo):
    (repo / "greeting.txt").write_text("proposed\n")
    git(repo, "commit", "-am", "Propose")
    git(repo, "update-ref", "refs/pull/7/head", "HEAD")
    git(repo, "reset", "--hard", "HEAD^")
    git(cli.folder, "clone", repo, "clone")
    mock = provider([ToolCall("1", "read", {"path": "greeting.txt"}), "Fine."])
    done = cli("run", "Review", "--repo", "clone", "--pr", "7", "--mode", "review")
    assert done.returncode == 0, done.stdout
    assert "proposed" in mock.requests[-1].messages[-1].content


def test_a_stored_key_pays_and_doctor_names_it_without_showing_it(cli, provider):
    provider(["Paid."])
    key = cli.env.pop("OPENAI_API_KEY")
    assert cli("key", "set", "openai", input=f"{key}\r\n").returncode == 0
    assert stat.S_IMODE((cli.data / "credentials.json").stat().st_mode) == 0o600
    assert cli("run", "Go").returncode == 0
    report = cli("doctor", "--sandbox", "off", "--json").stdout
    found = {each["topic"]: each["detail"] for each in map(json.loads, report.splitlines())}
    assert found["openai credential"] == "the credential store"
    assert "0 open runs" in found["store"]
    assert key not in report
    assert cli("key", "remove", "openai").returncode == 0
    assert key not in (cli.data / "credentials.json").read_text()
