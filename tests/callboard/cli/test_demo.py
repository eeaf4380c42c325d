import shutil

import pytest

from callboard import CallboardError, ToolResult, UserMessage
from callboard.cli.screen import Screen
from callboard.demo import director, script
from callboard.domain.dispatch import UNKNOWN_OUTCOME
from callboard.domain.history import AssistantMessage


@pytest.mark.parametrize("bare", [False, True], ids=["this machine", "no sandbox"])
def test_the_demo_takes_each_step_and_leaves_nothing_behind(cli, bare):
    scratch = cli.folder / "tmp"
    scratch.mkdir()
    cli.env["TMPDIR"] = str(scratch)
    if bare:
        (programs := cli.folder / "bin").mkdir()
        for name in ("git", "bash", "tee", "sleep"):
            (programs / name).symlink_to(shutil.which(name))
        cli.env["PATH"] = str(programs)
    before = set(cli.folder.rglob("*"))
    done = cli("demo")
    assert done.returncode == 0, done.stdout + done.stderr
    steps = ["scripted", "steered", "nudged", "kill -9", "is unknown", "cases pass", "diff --git"]
    places = [done.stdout.index(step) for step in [*steps, "attempt 1"]]
    assert places == sorted(places)
    assert set(cli.folder.rglob("*")) == before


def test_the_demo_fails_if_a_step_does_not_take_place(tmp_path, monkeypatch):
    monkeypatch.setattr(director, "STEER", "")
    with pytest.raises(CallboardError, match="the agent was steered; its process was killed"):
        director.Director(tmp_path, Screen()).present()


def test_the_script_repeats_its_append_only_if_that_was_lost():
    def after(changes):
        history = [
            UserMessage(script.STEER),
            AssistantMessage((script.SLOW_APPEND,)),
            ToolResult("", UNKNOWN_OUTCOME, is_error=True),
            AssistantMessage((script.READ_CHANGES,)),
            ToolResult("", changes),
        ]
        assert script.next_turn(history[:3])[-1] == script.READ_CHANGES
        return script.next_turn(history)[-1]

    assert after("# Changes") == script.APPEND
    assert after(script.ENTRY) == script.TEST
