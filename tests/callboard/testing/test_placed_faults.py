"""Faults placed by hand, among them those with which the simulator once found a bug."""

from functools import partial

import pytest

from callboard.testing import Simulation
from callboard.testing import faults as f
from callboard.testing import observations as seen
from callboard.testing.faults import After

CHARGE = {"tool": "charge"}


def play(script, *faults, agent="plain", seed=0, then=None):
    async def workload(client):
        chat = client.chat("a", agent)
        run = await chat.send(f"m1: {script}", key="k")
        if then is not None:
            await then(client, chat, run)
        await run.wait()

    return Simulation(workload=workload).run(seed, faults).check().evidence


def endings(evidence):
    return [run.log.stop_reason for run in evidence.runs.values()]


def last_words(evidence):
    return evidence.all(seen.ModelCalled)[-1].history[-1].text


def test_a_kill_between_an_effect_and_its_result_gives_an_unknown_outcome():
    evidence = play("charge", f.Kill(at=seen.ToolEnded))
    assert len(evidence.all(seen.ToolStarted)) == 1
    assert "outcome is unknown" in last_words(evidence)
    assert endings(evidence) == ["crash", "finished"]


def test_a_read_only_tool_runs_again_after_a_kill():
    evidence = play("look", f.Kill(at=seen.ToolEnded))
    assert len(evidence.all(seen.ToolStarted)) == 2
    assert last_words(evidence) == "saw m1.0.0"


@pytest.mark.parametrize("landed", [True, False])
def test_a_commit_in_flight_at_the_kill_may_or_may_not_have_landed(landed):
    evidence = play("", f.KillInCommit(landed, after=After(seen.Sending)))
    assert len(evidence.all(seen.Sending)) == 2
    assert endings(evidence) == ["crash"] * landed + ["finished"]


def test_a_full_disk_acknowledges_nothing_and_the_work_goes_on_afterwards():
    evidence = play("charge", f.DiskFull(20, after=After(seen.Sending)))
    assert "No space left" in evidence.all(seen.CallFailed)[0].message
    assert evidence.all(seen.Sent)[0].at > 20
    assert endings(evidence) == ["finished"]


def test_the_steering_queue_crashes_after_the_second_tool_call_unnoticed():
    async def steer(client, chat, run):
        await client.sleep(150)
        await chat.send("Also this.")

    crash = f.Crash("SteeringQueue", after=After(seen.ToolEnded, 2))
    evidence = play("slow slow", crash, then=steer)
    kinds = [type(each) for each in evidence.observations]
    assert kinds[: kinds.index(seen.Crashed)].count(seen.ToolEnded) == 2
    assert last_words(evidence) == "Also this."
    assert endings(evidence) == ["finished"]


def test_silence_ends_only_a_run_that_has_a_limit():
    assert endings(play("", f.Silence(1000), agent="watched")) == ["watchdog"]
    assert endings(play("", f.Silence(1000))) == ["finished"]


def test_a_hung_tool_meets_its_time_out():
    assert "did not finish within 600 s" in last_words(play("charge", f.ToolHangs("charge")))


def test_a_rate_limit_is_waited_out():
    first, second = play("", f.RateLimit(90)).all(seen.ModelCalled)
    assert second.at - first.at >= 90


def test_a_jump_of_the_clock_moves_spend_to_another_month():
    evidence = play("", f.ClockJump(-40 * 86400, at=seen.ModelCalled))
    [run] = evidence.runs.values()
    assert run.log.ended_at.month != run.log.started_at.month


def test_a_redeploy_lets_a_running_tool_finish():
    evidence = play("charge", f.Redeploy(at=seen.ToolStarted))
    assert endings(evidence) == ["shutdown", "finished"]
    assert last_words(evidence) == "charged m1.0.0"


def test_a_reader_that_pages_through_a_lost_run_reaches_done():
    async def page(client, chat, run):
        await run.wait()
        run.follow(reconnect_every=1)

    evidence = play("look", f.Kill(at=seen.ToolStarted), then=page)
    assert [each.type for each in evidence.all(seen.Saw)][-3:] == ["debug", "error", "done"]


def test_retries_that_are_billed_stop_at_the_cost_cap():
    evidence = play("look", f.CutStream(parts=9, times=5), agent="capped")
    assert len(evidence.all(seen.ModelCalled)) == 2
    assert endings(evidence) == ["costCap"]


def test_a_close_stores_what_waits_behind_a_slow_commit():
    evidence = play(
        "look",
        f.SlowCommit(100, after=After(seen.ModelCalled)),
        f.Silence(1, parts=3),
        f.Redeploy(at=seen.ModelAnswered),
    )
    assert [each.text for each in evidence.all(seen.ModelAnswered)] == ["m1.0 ", "m1.1 done"]


def test_a_delete_is_confirmed_however_slow_its_commit():
    async def delete(client, chat, run):
        await run.wait()
        await chat.delete()

    evidence = play("", f.SlowCommit(40, after=After(seen.Deleting)), then=delete)
    assert evidence.all(seen.Deleted)[0].at > 40
    assert not evidence.all(seen.CallFailed)


def test_a_subagent_that_is_killed_is_recovered_and_paid_for_once():
    evidence = play("nest", f.Kill(at=seen.ToolEnded, after=After(seen.ToolStarted, 1, CHARGE)))
    assert sorted(endings(evidence)) == ["crash"] * 3 + ["finished"] * 3
    assert [each.tool for each in evidence.all(seen.ToolStarted)].count("charge") == 1


def test_a_run_that_is_reached_by_its_id_is_recovered_when_recovery_is_lazy():
    async def workload(client):
        run = await client.chat("a").send("m1: look", key="k")
        assert (await run.wait()).delivered

    Simulation(workload=workload, recover=False).run(0, [f.Kill(at=seen.ToolStarted)]).check()


def test_a_close_does_not_wait_for_a_paused_run_once_its_tool_has_ended():
    async def close_while_paused(client, chat, run):
        await client.sleep(90)
        async with run.paused():
            await client.reopen()

    evidence = play("slow", then=close_while_paused)
    assert evidence.all(seen.Closed)[0].at - evidence.all(seen.ToolEnded)[0].at < 1


def test_a_commit_that_fails_during_a_close_is_reported():
    async def close_behind_a_slow_commit(client):
        await client.chat("a").send("m1: look", key="k")
        await client.sleep(2)
        await client.reopen()

    faults = [f.SlowCommit(100, nth=3), f.DiskFull(0.01, nth=4)]
    outcome = Simulation(workload=close_behind_a_slow_commit).run(0, faults)
    outcome.check()
    assert "root/writer" in [each.actor for each in outcome.evidence.all(seen.Crashed)]


@pytest.mark.parametrize("nth", range(2, 7))
def test_a_close_behind_a_slow_commit_loses_no_run(nth):
    async def close_soon(client):
        chat = client.chat("a")
        for number in (1, 2):
            client.spawn(partial(chat.send, f"m{number}: look", key=str(number)))
            await client.sleep(0.5)
        await client.reopen()

    outcome = Simulation(workload=close_soon).run(0, [f.SlowCommit(100, nth=nth)])
    outcome.check()
    assert "crash" not in endings(outcome.evidence)


def test_a_redeploy_during_a_slow_open_closes_once_the_open_has_returned():
    faults = [
        f.ServerError(nth=2, times=10, agent="small"),
        f.Kill(nth=20, at=seen.Saw),
        f.KillInCommit(nth=4),
        f.SlowCommit(seconds=100, nth=6),
        f.Redeploy(nth=6, at=seen.ModelCalled),
    ]
    evidence = Simulation().run(43209, faults).check().evidence
    [wanted] = [hit for hit in evidence.all(seen.FaultHit) if hit.fault.startswith("Redeploy")]
    assert wanted.at < 100 < evidence.all(seen.Closing)[0].at


def test_a_mention_that_crosses_a_reply_falls_to_a_run_that_may_be_stopped():
    evidence = Simulation().run(56824, []).check().evidence
    assert endings(evidence)[:4] == ["finished", "finished", "stopped", "stopped"]
