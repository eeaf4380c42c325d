"""`callboard simulate` and the pytest plugin, each in a process of its own."""

import subprocess
import sys

import pytest

APP = """
from callboard import Agent, Text
from callboard.testing import FunctionModel, Simulation
from callboard.testing.observations import Died

async def greet(request):
    yield Text("Hello.")

def nothing_dies(evidence):
    return not evidence.all(Died)

agent = Agent(name="greeter", model=FunctionModel(greet))
fragile = Simulation([agent], invariants=[nothing_dies])
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "shop.py").write_text(APP)

    def python(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    return python


@pytest.fixture
def command(python):
    return lambda *more: python("-Ic", "from callboard.cli import main; main()", "simulate", *more)


def test_several_processes_count_the_same_faults_as_one(command):
    (code, one), (_, two) = (
        command("--app", "shop:agent", "--seeds", "60", "--jobs", jobs) for jobs in "12"
    )
    assert code == 0
    assert "Kill" in one
    assert one.splitlines()[:-1] == two.splitlines()[:-1]
    assert two.endswith("none failed.\n")


def test_a_failure_prints_one_fault_and_a_command_that_replays_it(command, tmp_path):
    code, output = command("--app", "shop:fragile")
    assert code == 1
    replay = output.partition("callboard simulate ")[2].splitlines()[0].split()
    code, again = command(*replay, "--trace", "trace.jsonl")
    assert code == 1
    assert output.endswith(again)
    assert again.partition("faults = [")[2].partition("]")[0].count("\n    ") == 1
    assert b'"kind":"Died"' in (tmp_path / "trace.jsonl").read_bytes()


@pytest.mark.parametrize("app", ["shop:nothing", "shop:Died.__name__"])
def test_an_app_that_cannot_be_used_is_named_in_one_line(command, app):
    code, output = command("--app", app)
    assert code == 1
    assert app in output
    assert output.count("\n") == 1


def test_the_fixture_fails_a_test_with_the_seed_that_replays_it(python, tmp_path):
    (tmp_path / "test_shop.py").write_text(
        "import sys\n"
        "def test_an_unrelated_test_pays_nothing():\n"
        "    assert not {'callboard.runtime', 'lmdb', 'msgspec'} & set(sys.modules)\n"
        "def test_sound(simulate):\n"
        "    from shop import agent\n"
        "    assert simulate([agent], seeds=5).ok\n"
        "def test_fragile(simulate):\n"
        "    from shop import fragile\n"
        "    simulate(fragile)\n"
    )
    _, output = python("-m", "pytest", "-q")
    assert "1 failed, 2 passed" in output
    assert "nothing_dies" in output
    seed = int(output.partition("--callboard-seed=")[2].split()[0])
    _, again = python("-m", "pytest", "-q", "-k", "fragile", f"--callboard-seed={seed}")
    assert f"Seed {seed}: 1 violation." in again
