import json
import subprocess
import sys
from signal import SIGHUP, SIGINT, SIGTERM

import pytest

BENCH = [sys.executable, "-m", "callboard", "bench", "--runs", "6"]


def bench(folder, *arguments):
    return subprocess.run([*BENCH, *arguments], cwd=folder, capture_output=True, text=True)


def test_it_measures_the_users_own_tool_and_leaves_no_store(tmp_path):
    (tmp_path / "mine.py").write_text("def note(text: str): print(open('notes', 'a').write(text))")
    done = bench(tmp_path, "--turns", "3", "--call", "mine:note", '{"text": "x"}', "--json")
    found = json.loads(done.stdout)
    assert (tmp_path / "notes").read_text() == "x" * 2 * 7  # One run more warms up.
    assert 0 < found["acknowledged_ms"]["p50"] < found["done_ms"]["p50"] <= found["done_ms"]["max"]
    assert found["runs"] == 6 and "runs/s" in done.stderr
    assert not list(tmp_path.glob("callboard-bench-*"))


def test_a_call_that_fails_gives_no_figures(tmp_path):
    (tmp_path / "mine.py").write_text("def note(text: str): ...")
    done = bench(tmp_path, "--call", "mine:note", "{}")
    assert done.returncode and not done.stdout and "Invalid arguments" in done.stderr
    assert "A call of note failed" in done.stderr


def test_calls_that_fail_after_the_first_run_are_counted(tmp_path):
    (tmp_path / "mine.py").write_text(
        "numbers = iter([1, 1, 0, 1, 0, 1, 1])\ndef flaky(): return 1 / next(numbers)"
    )
    done = bench(tmp_path, "--turns", "2", "--call", "mine:flaky", "{}", "--json")
    found = json.loads(done.stdout)
    assert found["failed_calls"] == 2 and "2 of the tool calls failed" in done.stderr
    assert (found["concurrency"], found["tools"], found["shape"]["turns"]) == (6, ["mine:flaky"], 2)


def test_an_effect_that_would_ask_can_be_allowed(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from callboard import tool\n@tool(effects=['gitPush'])\ndef push(): ..."
    )
    call = ("--call", "mine:push", "{}")
    assert "Denied" in bench(tmp_path, *call).stderr
    assert "runs/s" in bench(tmp_path, *call, "--allow", "gitPush").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--turns", "2", *["--call", "mine:note", "{}"] * 2], "at least 3 turns"),
        (["--call", "mine:note", "{}", "--call", "other:note", "{}"], "the same name"),
        (["--call", "./mine.py:note", "{}"], "as in mine:note"),
        (["--call", "leaves:note", "{}"], "exits when imported"),
        (["--call", "wide:note", "{}"], "Cannot load 'wide:note'"),
        (["--call", "mine:note", b'{"q": "\xe9"}'], "must be a JSON object"),
        (["--model-latency-s", "nan"], "from 0 to 600"),
    ],
)
def test_what_cannot_be_measured_is_refused_in_one_line(tmp_path, arguments, cause):
    for name in ("mine", "other"):
        (tmp_path / f"{name}.py").write_text("def note(): ...")
    (tmp_path / "wide.py").write_text("def note(): ...", encoding="utf-16")
    (tmp_path / "leaves.py").write_text("raise SystemExit")
    done = bench(tmp_path, *arguments)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and not done.stdout and cause in line


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
@pytest.mark.parametrize("sent", [[SIGTERM], [SIGHUP], [SIGINT, SIGINT]], ids=str)
def test_a_signal_is_answered_and_leaves_no_store(tmp_path, backend, sent):
    (tmp_path / "mine.py").write_text(
        "import os, time\n"
        "def wait():\n"
        "    print('called', flush=True)\n"
        "    while not os.path.exists('go'): time.sleep(0.01)"
    )
    command = [*BENCH, "--backend", backend, "--call", "mine:wait", "{}", "--json"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "called\n" in process.stderr
            process.send_signal(sent[0])
            assert process.stderr.readline().startswith("Stopping.")
            if sent[1:]:
                process.send_signal(sent[1])
            else:
                (tmp_path / "go").touch()
            assert process.wait(20) == 128 + sent[0]
        finally:
            process.kill()
    assert not list(tmp_path.glob("callboard-bench-*"))
