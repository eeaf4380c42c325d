import pytest
from msgspec.structs import replace

from callboard.actors import change, tickets
from callboard.testing import SimulationFailed
from callboard.testing.team import simulation


def test_work_survives_random_faults():
    simulation.check(seeds=15)


def test_a_clock_that_is_set_back_holds_no_step_up():
    simulation.check(seeds=[520, 539, 1410])


def test_two_follow_ups_with_one_text_each_wake_their_agent():
    simulation.check(seeds=[12774])


def test_a_pipeline_run_that_is_cancelled_after_a_step_failed_withdraws_its_other_steps():
    simulation.check(seeds=[11413])


def test_a_follow_up_that_wakes_twice_is_caught(monkeypatch):
    summon = change.Change.summon

    def twice(self, seat, text, wake, *rest):
        if wake.reason == "followUp":
            summon(
                self,
                seat,
                text,
                replace(wake, errand=replace(wake.errand, id=self.new_id())),
                *rest,
            )
        return summon(self, seat, text, wake, *rest)

    monkeypatch.setattr(change.Change, "summon", twice)
    with pytest.raises(SimulationFailed, match="follow_ups_wake_once_for_each_firing"):
        simulation.check(seeds=30)


def test_a_seed_replays_exactly():
    assert simulation.run(3).trace() == simulation.run(3).trace()


def test_a_parent_that_is_never_woken_is_caught(monkeypatch):
    wake = tickets._wake

    def forgetful(change, record, reason, news):
        return record if reason == "childCompleted" else wake(change, record, reason, news)

    monkeypatch.setattr(tickets, "_wake", forgetful)
    with pytest.raises(SimulationFailed, match="tickets_follow_their_runs"):
        simulation.check(seeds=30)


def test_a_key_that_is_ignored_is_caught(monkeypatch):
    monkeypatch.setattr(change.Change, "once", lambda self, table, key, make: make())
    with pytest.raises(SimulationFailed, match="what_was_made_is_there_once"):
        simulation.check(seeds=300)
