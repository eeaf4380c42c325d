import json
import subprocess
import sys


def bench(folder, *arguments):
    command = [sys.executable, "-m", "callboard", "bench", "--runs", "6", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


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
