import pytest
from msgspec.structs import replace

from callboard import Agent, InvalidInput, ToolCall, tool
from callboard.testing import Recording, Simulation, SimulationFailed
from callboard.testing.faults import CutStream, Kill
from callboard.testing.observations import ModelAnswered, ToolEnded
from callboard.testing.provider import MockProvider


@tool(read_only=True)
async def weather(city: str) -> str:
    """Today's weather."""
    return "rain"


AGENT = Agent(name="guide", model="anthropic:claude-sonnet-4-5", tools=[weather])


def simulation(recording, agent=AGENT, question="Weather in Oslo?", **more):
    async def workload(client):
        await client.chat("a").send(question, key="k")

    return Simulation([agent], workload=workload, recording=recording, **more)


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """The recording's path, and the outcome of the run that made it. The provider is gone."""
    path = tmp_path / "replies" / "guide.jsonl"
    with MockProvider([ToolCall("c1", "weather", {"city": "Oslo"}), "It rains."]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        live = simulation(Recording(path, record=True))
        outcome = live.run(faults=[]).check()
        live.run(seed=1, faults=[]).check()
        assert len(provider.requests) == 2
    return path, outcome


def test_a_replay_is_the_same_run_and_bears_faults(recorded):
    path, first = recorded
    replay = simulation(Recording(path))
    assert replay.run(faults=[]).trace() == first.trace()
    assert all(run.log.cost_cents > 0 for run in first.evidence.runs.values())
    assert b"mock-provider-key" not in path.read_bytes()

    outcome = replay.run(faults=[CutStream(parts=1), Kill(at=ToolEnded)]).check()
    assert outcome.evidence.all(ModelAnswered)[-1].text == "It rains."


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"question": "Weather in Rome?"}, r"message 1: .*Rome.*Oslo"),
        ({"agent": replace(AGENT, system_prompt="Be brief.")}, r"the system prompt: .*Be brief"),
        ({"stubs": {"weather": "sun"}}, r"message 3: .*sun.*rain"),
        ({"agent": replace(AGENT, model="openai:gpt-5")}, r"the model: .*gpt-5"),
    ],
)
def test_a_replay_that_diverges_names_the_cause(recorded, change, cause):
    with pytest.raises(SimulationFailed, match=f"diverged at {cause}"):
        simulation(Recording(recorded[0]), **change).run(faults=[]).check()


def test_a_recording_loads_as_editors_save_it(recorded):
    path, first = recorded
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert simulation(Recording(path)).run(faults=[]).trace() == first.trace()


def test_a_missing_or_broken_recording_is_named(tmp_path):
    with pytest.raises(InvalidInput, match="no recording"):
        Recording(tmp_path / "none.jsonl")
    (tmp_path / "bad.jsonl").write_text("{")
    with pytest.raises(InvalidInput, match=r"bad\.jsonl is not a recording"):
        Recording(tmp_path / "bad.jsonl")
