import subprocess
import sys
from pathlib import Path

import pytest

from callboard import maintenance, tool
from tests.support import Script, results, run_until_killed

ROOT = Path(__file__).parent.parent.parent

PLANTED = {
    "acknowledged_messages_are_stored_once": """
from callboard.actors.conversation import Conversation
Conversation._repeat = lambda *_: None
""",
    "files_show_each_effect_once": """
from callboard.actors import ledger
ledger._settle_calls = lambda *_: None

# The bug shows only if a kill falls right after an effect. Over several kills it also damages the
# store, which ends a round before the effects are judged. So each round has one kill, aimed there.
import os, signal
from tests.chaos import campaign, life
append, fork = life.append, campaign.Round._fork
def append_and_die(path, content):
    append(path, content)
    if path.name == "effects":
        os.kill(os.getpid(), signal.SIGKILL)
def aimed(self, last):
    life.append = append if last else append_and_die
    return fork(self, last)
campaign.Round._fork = aimed
campaign.Round.play = lambda self, kills, play=campaign.Round.play: play(self, 1)
""",
    "the_store_is_whole": """
from callboard.store.shelf import Shelf
indexes = Shelf._run_indexes
Shelf._run_indexes = lambda *arguments: indexes(*arguments)[:1]
""",
}


def campaign(folder, kills, plant=""):
    """In a process of its own, since it forks."""
    program = f"{plant}\nfrom tests.chaos.__main__ import main\nmain()"
    command = [sys.executable, "-c", program, "--kills", str(kills), "--seed=1", "--data", folder]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_a_few_kills_under_load_break_nothing(tmp_path):
    done = campaign(tmp_path, 15)
    assert done.returncode == 0, done.stdout + done.stderr
    tally = dict(line.strip().rsplit(None, 1) for line in done.stdout.splitlines())
    assert tally["kills"] == "15"
    assert {"runs that a kill ended", "processes on trio", "processes on asyncio"} <= set(tally)


@pytest.mark.parametrize("invariant", PLANTED)
def test_the_campaign_catches_a_planted_bug(tmp_path, invariant):
    stop_at_the_first = f"""
from tests.chaos.campaign import Round
play = Round.play
def until_caught(*arguments):
    if any(each.invariant == {invariant!r} for each in play(*arguments)):
        raise SystemExit("caught")
Round.play = until_caught
"""
    assert campaign(tmp_path, 150, PLANTED[invariant] + stop_at_the_first).stderr == "caught\n"


@pytest.mark.anyio
async def test_an_effect_whose_result_a_kill_took_happens_once_and_the_model_hears_so(opened):
    run_until_killed(
        opened.data,
        """
        @tool
        def pay() -> str:
            with open(DATA + "/paid", "a") as file:
                file.write("x")
            os.kill(os.getpid(), signal.SIGKILL)

        async def main():
            model = Script(call("task", prompt="Pay."), call("pay"))
            agent = Agent(name="coder", model=model, tools=[pay])
            async with Runtime.open(DATA, agents=[agent]) as runtime:
                await ask(await runtime.conversation("c"))
        """,
    )
    assert maintenance.verify(opened.data).flaws == []

    @tool
    def pay() -> str:
        (opened.data / "paid").write_text("again")

    model = Script("I cannot tell.", "Neither can I.")
    async with opened(model, pay) as runtime:
        await runtime.idle()
    subagent, parent = (results(request)[0].content for request in model.requests)
    assert ("outcome is unknown" in subagent, parent) == (True, "I cannot tell.")
    assert (opened.data / "paid").read_text() == "x"
