from datetime import UTC, datetime

import anyio
import pytest

from callboard import InvalidInput, Limits, follow_up_tools
from callboard.domain.followup import FollowUp, Schedule, next_due
from tests.support import Gate, Script, ask, call, results, said, virtual_time
from tests.work_support import per_wake, stored_bytes

pytestmark = pytest.mark.anyio


@virtual_time
async def test_a_follow_up_wakes_the_agent_once_and_idle_does_not_wait_for_it(opened):
    async with opened(model := Script()) as runtime:
        chat = await runtime.conversation("c")
        made = await runtime.schedule_follow_up("c", "Look again.", after_s=500, key="k")
        assert await runtime.schedule_follow_up("c", "Look again.", after_s=500, key="k") == made
        await runtime.idle(), await chat.idle()
        assert anyio.current_time() < 1
        await anyio.sleep(2000)
        [log] = await chat.runs()
        assert (await runtime.follow_up(made.id)).status == "done"
    assert 0 <= (log.started_at - made.due_at).total_seconds() < 0.01
    assert (log.wake_reason, said(model.requests[0])) == ("followUp", ["Look again."])


@virtual_time
async def test_those_missed_while_the_runtime_was_down_fire_once(opened):
    async with opened(Script()) as runtime:
        await runtime.conversation("c")
        made = await runtime.schedule_follow_up("c", "Tick.", every_s=100)
        await anyio.sleep(250)
    await anyio.sleep(10_000)
    async with opened(Script(), recover=False) as runtime:
        await anyio.sleep(1)
        assert len(await runtime.runs()) == 2
        await runtime.idle()
        assert len(await runtime.runs()) == 3
        assert ((await runtime.follow_up(made.id)).due_at - made.due_at).total_seconds() == 10_200


@virtual_time
async def test_firings_do_not_pile_up_behind_a_busy_agent_and_idle_waits_for_the_owed_one(opened):
    gate = Gate()
    async with opened(Script([gate, "Done."], "Done.")) as runtime:
        chat = await runtime.conversation("c")
        await chat.send("Go")
        await runtime.schedule_follow_up("c", "Tick.", every_s=10)
        await anyio.sleep(95)
        gate.open()
        await chat.idle()
        assert [(log.wake_reason, log.delivered) for log in await chat.runs()] == [
            ("userMessage", True),
            ("followUp", True),
        ]


@virtual_time
async def test_cancelling_or_deleting_the_conversation_ends_it(opened):
    async with opened(Script()) as runtime:
        chat = await runtime.conversation("c")
        first, _ = [await runtime.schedule_follow_up("c", "Private", every_s=60) for _ in "ab"]
        assert (await runtime.cancel_follow_up(first.id)).status == "cancelled"
        await anyio.sleep(70)
        assert len(await chat.runs()) == 1
        await chat.delete()
        assert b"Private" not in stored_bytes(runtime)
        assert bytes.fromhex(first.id) not in stored_bytes(runtime)
        await runtime.conversation("c")
        await anyio.sleep(200)
        assert await runtime.follow_ups() == await runtime.runs() == []


@virtual_time
async def test_an_agent_that_keeps_waking_itself_runs_out_of_wakes(opened):
    model = per_wake(lambda _: [call("schedule_follow_up", text="Again.", after_s=5)])
    async with opened(model, *follow_up_tools, limits=Limits(chain_wakes=3)) as runtime:
        await ask(chat := await runtime.conversation("c"), metadata={"customer": 7})
        await anyio.sleep(1000)
        assert [each.status for each in await runtime.follow_ups()] == ["exhausted", *["done"] * 3]
        assert (await chat.messages())[-2].metadata == {"customer": 7}


async def test_an_agent_cannot_cancel_what_a_person_scheduled_or_wake_itself_too_often(opened):
    async with opened(model := Script(), *follow_up_tools) as runtime:
        chat = await runtime.conversation("c")
        made = await runtime.schedule_follow_up("c", "Mine.", cron="0 9 * * *")
        calls = [
            call("cancel_follow_up", follow_up_id=made.id),
            call("schedule_follow_up", text="Fast", every_s=1),
            call("list_follow_ups"),
        ]
        model.turns = [calls, "Done."]
        await ask(chat)
        assert await runtime.follow_ups(status="scheduled", conversation="c") == [made]
    assert [each.is_error for each in results(model.requests[-1])] == [True, True, False]


@virtual_time
async def test_a_crash_of_the_actor_fires_nothing_twice(opened):
    async with opened(Script()) as runtime:
        await runtime.conversation("c")
        await runtime.schedule_follow_up("c", "Tick.", every_s=10)
        for skip in range(4):
            opened.machine.crash("follow-ups", "Tick", skip)
        await anyio.sleep(105)
        assert len(await runtime.runs()) == 10


@virtual_time
async def test_many_waiting_follow_ups_need_one_timer(opened):
    async with opened(Script()) as runtime:
        await runtime.conversation("c")
        async with anyio.create_task_group() as tasks:
            for n in range(300):
                tasks.start_soon(lambda n=n: runtime.schedule_follow_up("c", "T", after_s=99 + n))
        await anyio.sleep(10)
        assert runtime._stage.system.pending_timers == 1


def times(cron, start, count):
    due = Schedule(cron=cron, timezone="Europe/Oslo").first(start)
    for _ in range(count):
        yield due.strftime("%d %H:%M")
        fields = dict.fromkeys(("id", "conversation", "agent", "text"), "")
        made = FollowUp(**fields, due_at=due, cron=cron, timezone="Europe/Oslo", created_at=start)
        due = next_due(made, due)


def test_cron_follows_local_time_and_fires_once_a_day_when_the_clocks_change():
    spring, autumn = datetime(2030, 3, 30, tzinfo=UTC), datetime(2030, 10, 26, tzinfo=UTC)
    assert list(times("30 2 * * *", spring, 3)) == ["30 01:30", "31 01:00", "01 00:30"]
    assert list(times("30 2 * * *", autumn, 3)) == ["26 00:30", "27 00:30", "28 01:30"]


@pytest.mark.parametrize(
    ("when", "message"),
    [
        (Schedule(), "Say when"),
        (Schedule(cron="* * *"), "five fields"),
        (Schedule(cron="61 * * * *"), "minute"),
        (Schedule(cron="0 0 30 2 *"), "day"),
        (Schedule(cron="* * * * *", every_s=5), "takes no"),
        (Schedule(after_s=1, timezone="../Mars"), "no time zone"),
        (Schedule(every_s=0), "every_s"),
        (Schedule(after_s=float("nan")), "after_s"),
        (Schedule(at=datetime(9999, 1, 1)), "100 years"),
    ],
)
def test_a_wrong_schedule_is_refused(when, message):
    with pytest.raises(InvalidInput, match=message):
        when.first(datetime(2030, 1, 1, tzinfo=UTC))
