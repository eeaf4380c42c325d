import asyncio
import json
import os
import re
import signal
import threading
from pathlib import Path

import pytest

from callboard import Thinking, ToolCall, Usage
from callboard.testing.provider import Cut, HttpError, MockProvider, Silence

RUN = ("run", "Do it", "--sandbox", "off", "--model")


def bash(command):
    return ToolCall("call_bash", "bash", {"command": command})


@pytest.mark.parametrize(
    "model", ["anthropic:claude-sonnet-4-5", "openai:gpt-4.1", "openai-responses:gpt-5"]
)
def test_a_run_edits_files_and_runs_commands_in_a_copy_of_the_repo(cli, repo, model):
    edit = ToolCall("call_edit", "edit", {"path": "greeting.txt", "old": "helo", "new": "hello"})
    script = [[Thinking("A typo."), "Fixing it.", edit], bash("git diff | rev"), "All done."]
    with MockProvider(script) as mock:
        cli.env |= mock.env
        done = cli("run", "Fix the typo", "--model", model, "--repo", repo)
    assert done.returncode == 0, done.stderr
    assert "olleh+" in mock.requests[-1].messages[-1].content
    assert not any(request.error for request in mock.requests)
    for shown in ("Fixing it.", "▸ edit greeting.txt  [$0.0", "│ olleh+", "✓ delivered · 3 turns"):
        assert shown in done.stdout
    root = Path(re.search("files are in (.*)", done.stderr)[1])
    assert (root / "project/greeting.txt").read_text() == "hello\n"
    assert (repo / "greeting.txt").read_text() == "helo\n"


def test_a_typed_line_steers_and_meanwhile_readers_work_but_a_second_run_is_refused(cli):
    release = threading.Event()

    async def script(request):
        await asyncio.to_thread(release.wait, 60)
        return f"Heard: {request.messages[-1].text}" if request.turn else "First."

    with MockProvider(script) as mock:
        cli.env |= mock.env
        process = cli.start(*RUN, "openai:local", "--json")
        cli.read_until(process.stdout, '"start"')
        assert [log["status"] for log in cli.logs()] == ["running"]
        assert "» Do it" in cli("show").stdout
        second = cli(*RUN, "openai:local")
        print("\nuse tabs\r", file=process.stdin, flush=True)
        cli.read_until(process.stderr, "Queued")
        release.set()
        events = [json.loads(line) for line in process.stdout]
    assert process.wait() == 0
    assert events[-1]["log"]["summary"] == "Heard: use tabs"
    assert [each["message"] for each in events if each.get("code") == "steering"] == ["use tabs"]
    assert second.returncode == 1
    assert second.stderr.startswith(f"Error: Another runtime (process {process.pid})")


def test_ctrl_c_stops_the_run_in_mid_command_and_it_stays_stopped(cli):
    with MockProvider([bash("echo begun; sleep 60")]) as mock:
        cli.env |= mock.env
        process = cli.start(*RUN, "openai:local")
        cli.read_until(process.stdout, "│ begun")
        process.send_signal(signal.SIGINT)
        assert "✗ stopped" in process.stdout.read()
        assert process.wait() == 130
        resumed = cli("resume")
    assert (resumed.returncode, resumed.stderr) == (0, "There is nothing to resume.\n")
    assert [log["stop_reason"] for log in cli.logs()] == ["stopped"]


def test_sigterm_lets_the_tool_finish_and_resume_goes_on(cli):
    gate = cli.folder / "gate"
    os.mkfifo(gate)
    with MockProvider([bash(f"echo begun; cat {gate}"), "Done."]) as mock:
        cli.env |= mock.env
        process = cli.start(*RUN, "openai:local")
        cli.read_until(process.stdout, "│ begun")
        process.terminate()
        cli.read_until(process.stderr, "Closing")
        gate.write_text("finished\n")
        assert "│ finished\n\n✗ shut down" in process.stdout.read()
        assert process.wait() == 143
        assert "To go on: callboard resume --sandbox off" in process.stderr.read()
        assert cli("resume", "--sandbox", "off").returncode == 0
    assert mock.requests[-1].messages[-1].content == "begun\nfinished\n"
    assert [(log["attempt"], log["delivered"]) for log in cli.logs()] == [(0, True), (0, False)]


def test_after_sigkill_each_conversation_resumes_with_its_own_model(cli):
    def script(request):
        return f"Back on {request.model}." if request.turn else bash("echo begun; sleep 60")

    with MockProvider(script) as mock:
        cli.env |= mock.env
        for model in ("openai:one", "anthropic:two"):
            process = cli.start(*RUN, model)
            cli.read_until(process.stdout, "│ begun")
            process.kill()
            process.wait()
        assert len(mock.requests) == 2, "the second run left the first conversation alone"
        resumed = cli("resume", "--sandbox", "off")
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.index("Back on one.") < resumed.stdout.index("Back on two.")
    assert resumed.stdout.count("╭ bash echo begun; sleep 60") == 2
    assert {request.format for request in mock.requests[2:]} == {"openai", "anthropic"}
    assert all("outcome is unknown" in each.messages[-1].content for each in mock.requests[2:])
    newest = cli.logs()[0]
    tree = cli("show", newest["id"][:28].upper()).stdout.partition("Run tree\n")[2].splitlines()
    assert tree[0].startswith(f"├─ {newest['parent_run_id']}  lost")
    assert tree[1].startswith(f"└─ {newest['id']}  delivered · attempt 1")


def test_a_recovered_run_hears_a_new_message_in_its_first_model_call(cli, provider):
    mock = provider([bash("echo begun; sleep 60"), "Done."])
    process = cli.start(*RUN, "openai:local", "--conversation", "c")
    cli.read_until(process.stdout, "│ begun")
    process.kill()
    process.wait()
    again = cli("run", "Forget that", "--conversation", "c", "--sandbox", "off", "--mode", "review")
    assert again.returncode == 0, again.stdout
    assert mock.requests[1].messages[-1].text == "Forget that"


def test_a_cut_stream_is_shown_as_discarded_and_left_out_of_the_transcript(cli):
    with MockProvider([["Half a thought. " * 9, Cut()], "A whole one."]) as mock:
        cli.env |= mock.env
        out = cli(*RUN, "openai:local").stdout
    places = [out.index(each) for each in ("Half a", "✗ discarded", "↻ retry", "A whole one.")]
    assert places == sorted(places)
    assert "Half a" not in cli("show").stdout


def test_a_run_that_fails_or_reaches_its_cap_exits_1(cli):
    costly = [bash("true"), Usage(input_tokens=1_000_000)]
    with MockProvider([costly, HttpError(404, "No such model.")]) as mock:
        cli.env |= mock.env
        capped = cli(*RUN, "openai:local", "--price", "2,8", "--max-cost", "1.5")
        failed = cli(*RUN, "openai:local")
    assert (capped.returncode, failed.returncode) == (1, 1)
    assert "✗ cost cap reached · 1 turn · 1,000,000 tokens in, 0 out · $2.00" in capped.stdout
    assert "No such model." in failed.stdout


def test_a_conversation_goes_on_with_a_prompt_from_stdin_and_an_attachment(cli):
    (cli.folder / "Shot.PNG").write_bytes(b"\x89PNG\r\n\x1a\n")
    with MockProvider(["One.", "Two."]) as mock:
        cli.env |= mock.env | {"CALLBOARD_MODEL": "anthropic:local"}
        cli("run", "First", "--conversation", "c")
        cli("run", "-", "--conversation", "c", "--attach", "Shot.PNG", input="\ufeffTwo\nlines")
    assert [each.text for each in mock.requests[1].messages] == ["First", "One.", "Two\nlines"]
    assert [each.media_type for each in mock.requests[1].attachments] == ["image/png"]


def test_a_closed_pipe_is_quiet(cli):
    with MockProvider([["Words.", Silence()]]) as mock:
        cli.env |= mock.env
        for arguments in ((*RUN, "openai:local"), ("runs", "--json"), ("show",)):
            reader, writer = os.pipe()
            os.close(reader)
            process = cli.start(*arguments, stdout=writer)
            os.close(writer)
            assert "Error" not in process.stderr.read()
            assert process.wait() == 1


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ((*RUN, "anthropic:claude-sonnet-4-5"), "Set ANTHROPIC_API_KEY"),
        ((*RUN, "gpt-5"), "Write anthropic:NAME"),
        ((*RUN, "openai:x", "--repo", "nowhere"), "'nowhere' is not a directory"),
        ((*RUN, "openai:x", "--attach", "notes.txt"), "give a PNG"),
        ((*RUN, "openai:x", "--data", "notes.txt/data"), "as the data directory"),
        ((*RUN, "openai:x", "--max-cost", "1"), "Add --price"),
        ((*RUN, "openai:x", "--data", ""), "Name a directory"),
        (("runs", "--workspace", " "), "not blank"),
        (("runs",), "Start with `callboard run`"),
        (("resume",), "Start with `callboard run`"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, advice):
    (cli.folder / "notes.txt").write_text("notes")
    with MockProvider() as mock:
        cli.env["OPENAI_BASE_URL"] = mock.env["OPENAI_BASE_URL"]
        done = cli(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert advice in done.stderr
