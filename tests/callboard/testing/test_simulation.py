import os
import random
import subprocess
import sys

import anyio
import pytest

from callboard import Agent, Context, InvalidInput, Runtime, Text, ToolCall, ToolResult, tool
from callboard.store.disk import LmdbDisk
from callboard.testing import (
    FunctionModel,
    Simulation,
    SimulationFailed,
    Tally,
    cast,
    faults,
    judge_directory,
    observations,
    witnessed,
)
from callboard.testing.faults import After, Crash, CrashNow, Kill
from callboard.testing.observations import Died, ModelCalled, ToolEnded, ToolStarted
from callboard.testing.simulator.disk import MemoryDisk
from callboard.testing.workloads import random_traffic


@tool
async def pay(cents: int, context: Context) -> str:
    """Move money."""
    context.deps.append(cents)
    return "paid"


async def pay_once(request):
    if isinstance(request.messages[-1], ToolResult):
        yield Text("Done.")
    else:
        yield ToolCall("c1", "pay", {"cents": 5})


PAYER = Agent(name="payer", model=FunctionModel(pay_once), tools=[pay])


async def one_message(client):
    run = await client.chat("a").send("Pay.", key="k")
    await run.wait()


def test_a_slice_of_seeds_breaks_no_invariant_and_meets_every_fault_and_ending():
    tally = Simulation().check(300)
    assert set(tally.faults) == {kind.__name__ for kind in faults.ALL}
    assert set(tally.endings) >= {
        *("finished", "stopped", "shutdown", "watchdog", "costCap", "error", "crash")
    }


def test_a_seed_gives_the_same_trace_under_another_hash_seed():
    code = (
        "import sys; from callboard.testing import Simulation; s = Simulation()\n"
        "for seed in sorted(range(40), reverse=sys.argv[1] == '2'):\n"
        "    sys.stdout.buffer.write(s.run(seed).trace() + b'====')"
    )
    first, second = (
        subprocess.run(
            [sys.executable, "-c", code, hash_seed],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            check=True,
        ).stdout.split(b"====")[:-1]
        for hash_seed in "12"
    )
    assert len(set(first)) == 40
    assert first == second[::-1]


def test_the_printed_faults_of_a_seed_replay_it_exactly():
    simulation = Simulation()
    names = vars(faults) | vars(observations)
    for seed in range(40):
        outcome = simulation.run(seed)
        assert simulation.run(seed, eval(repr(outcome.faults), names)).trace() == outcome.trace()


def test_the_simulated_disk_behaves_as_lmdb_does(tmp_path):
    luck, real, simulated = random.Random(1), LmdbDisk(tmp_path), MemoryDisk()

    def key():
        return bytes(luck.choices(b"\0a\xff", k=luck.randint(1, 4)))

    for _ in range(100):
        changes = {key(): luck.choice((None, b"", key())) for _ in range(8)}
        drops = [key()] if luck.random() < 0.3 else []
        real.commit(changes, drops)
        simulated.commit(changes, drops)
        for _ in range(10):
            page = key(), key(), luck.random() < 0.5, luck.randint(1, 6)
            assert simulated.page(*page) == real.page(*page)
            assert simulated.get(page[0]) == real.get(page[0])
    real.close()


def test_a_dead_process_does_nothing_more():
    @tool(read_only=True)
    async def look(context: Context) -> str:
        """Read."""
        context.deps.append(context.run_id)
        return "seen"

    async def look_thrice(request):
        if len(request.messages) == 1:
            for place in range(3):
                yield ToolCall(f"c{place}", "look", {})

    agent = Agent(name="looker", model=FunctionModel(look_thrice), tools=[look])
    simulation = Simulation([agent], workload=one_message, make_deps=list)
    for seed in range(10):
        evidence = simulation.run(seed, [Kill(at=ToolStarted)]).check().evidence
        lost, recovery = evidence.runs
        assert evidence.deps == [recovery] * 3
        assert [type(each) for each in evidence.lives[1][-2:]] == [observations.FaultHit, Died]
        assert not any(event.type == "toolResult" for event in evidence.events[lost])


def test_a_tool_with_effects_needs_a_stub_or_leave():
    with pytest.raises(InvalidInput, match=r"'pay'.*has effects.*allow_effects"):
        Simulation([PAYER])
    with pytest.raises(InvalidInput, match="No agent has a tool named 'pya'"):
        Simulation([PAYER], stubs={"pay": "", "pya": ""})
    with pytest.raises(InvalidInput, match="has effects"):
        Simulation([Agent(name="coder", model=cast.MODEL, tools=["bash"])])
    with pytest.raises(InvalidInput, match="has a real model"):
        Simulation([Agent(name="real", model="openai:gpt-5")])


async def async_stub(cents, context):
    return f"stub {cents}"


@pytest.mark.parametrize("stub", ["stub 5", lambda cents, context: f"stub {cents}", async_stub])
def test_a_stub_stands_in_for_the_tool(stub):
    simulation = Simulation([PAYER], workload=one_message, stubs={"pay": stub}, make_deps=list)
    evidence = simulation.run(faults=[]).check().evidence
    assert evidence.deps == []
    assert [each.content for each in evidence.all(ToolEnded)] == ["stub 5"]
    assert evidence.all(ToolStarted)[0].effects


def test_a_users_invariant_finds_an_agent_that_repeats_a_payment():
    async def pay_until_it_works(request):
        last = request.messages[-1]
        if isinstance(last, ToolResult) and not last.is_error:
            yield Text("Done.")
        else:
            yield ToolCall(f"c{len(request.messages)}", "pay", {"cents": 5})

    def paid_at_most_once(evidence):
        assert len(evidence.deps) <= 1

    def simulation(model):
        return Simulation(
            [Agent(name="payer", model=FunctionModel(model), tools=[pay])],
            workload=one_message,
            allow_effects=["pay"],
            make_deps=list,
            invariants=[paid_at_most_once],
        )

    simulation(pay_once).check(60)
    with pytest.raises(SimulationFailed, match="paid_at_most_once"):
        simulation(pay_until_it_works).check(200)


def test_random_callers_drive_a_users_agent():
    simulation = Simulation([PAYER], prompts=["Pay up."], allow_effects=["pay"], make_deps=list)
    assert simulation.check(30).endings["finished"] > 10


def test_an_error_in_the_workload_fails_the_seed():
    async def workload(client):
        await client.chat("a", agent="nobody").send("Hello")

    with pytest.raises(SimulationFailed, match=r"(?s)nothing_raises.*no agent 'nobody'"):
        Simulation(workload=workload).run().check()


@pytest.mark.parametrize(
    "fault",
    [
        Crash("Nobody"),
        CrashNow("Nobody"),
        Kill(after=After(ModelCalled, 1, {"agent": "nobody"})),
    ],
)
def test_a_placed_fault_that_never_strikes_fails_the_seed(fault):
    with pytest.raises(SimulationFailed, match="never had its chance"):
        Simulation(workload=one_message).run(faults=[fault]).check()


def test_the_timeline_keeps_control_characters_off_the_terminal():
    async def workload(client):
        raise ValueError("\x1b[2J")

    assert "\x1b" not in Simulation(workload=workload).run().report()


@pytest.mark.anyio
async def test_a_seed_can_be_played_from_inside_an_event_loop():
    simulation = Simulation()
    expected = await anyio.to_thread.run_sync(simulation.run, 3)
    assert simulation.run(3).trace() == expected.trace()


@pytest.mark.anyio
async def test_the_same_faults_strike_in_real_time_on_lmdb(tmp_path):
    simulation, tally = Simulation(workload=random_traffic(cast.SCRIPTS)), Tally()
    for seed in range(5):
        outcome = await simulation.run_live(tmp_path / str(seed), seed, longest_wait_s=0.02)
        tally.add(outcome.check())
    assert tally.faults.total() > 2
    with pytest.raises(InvalidInput, match="already holds a store"):
        await simulation.run_live(tmp_path / "0")


@pytest.mark.anyio
async def test_a_kill_in_real_time_repeats_no_effect(tmp_path):
    simulation = Simulation([PAYER], workload=one_message, allow_effects=["pay"], make_deps=list)
    placed = [Kill(at=ToolEnded), faults.FailCommit(after=After(Died))]
    evidence = (await simulation.run_live(tmp_path, faults=placed)).check().evidence
    assert evidence.deps == [5]
    assert "outcome is unknown" in evidence.all(ModelCalled)[-1].history[-1].text


@pytest.mark.anyio
async def test_a_real_store_is_judged_from_a_record_that_a_kill_cut_short(tmp_path):
    seen = []
    async with Runtime.open(tmp_path, agents=[witnessed(PAYER, seen.append)], deps=[]) as runtime:
        chat = await runtime.conversation("a")
        seen.append(observations.Sending("t1", chat.id, "payer", "Pay."))
        run = await chat.send("Pay.")
        seen.append(observations.Sent("t1", chat.id, run.id))
        seen.append(observations.Waited(chat.id, await run.wait()))
    record = observations.decode(observations.encode(seen) + b'{"kind":"Se')
    assert record == seen
    assert judge_directory(tmp_path, record) == []

    record += [
        observations.Sending("t2", chat.id, "payer", "Lost."),
        observations.Sent("t2", chat.id, run.id),
    ]
    [violation] = judge_directory(tmp_path, record)
    assert violation.invariant == "acknowledged_messages_are_stored_once"
