import anyio
import pytest
import trio.testing

from callboard.harness.providers.throttle import Throttle

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "trio", {"clock": trio.testing.MockClock(autojump_threshold=0)}


async def test_waiting_workspaces_are_served_in_turn():
    throttle, served = Throttle(1), []

    async def call(workspace):
        await throttle.acquire(workspace)
        served.append(workspace)
        throttle.release(succeeded=True)

    await throttle.acquire("")
    async with anyio.create_task_group() as group:
        for workspace in "aaaabbc":
            group.start_soon(call, workspace)
            await anyio.wait_all_tasks_blocked()
        throttle.release(succeeded=True)
    assert "".join(served) == "abcabaa"


async def test_a_burst_of_429s_halves_the_bound_once_and_pauses_everyone():
    throttle = Throttle(100)
    for ticket in [await throttle.acquire("a") for _ in range(40)]:
        throttle.tighten(ticket, 2)
        throttle.release(succeeded=False)
    assert throttle.limit == 20
    start = anyio.current_time()
    await throttle.acquire("b")
    assert anyio.current_time() - start == 2


async def test_the_bound_grows_back_with_successes_and_with_time():
    throttle = Throttle(100)
    throttle.tighten(await throttle.acquire("a"), None)
    throttle.release(succeeded=False)
    for _ in range(8):
        await throttle.acquire("a")
        throttle.release(succeeded=True)
    assert throttle.limit == 3
    await anyio.sleep(600)
    await throttle.acquire("a")
    assert throttle.limit == 100


async def test_a_waiter_cancelled_in_the_queue_or_in_the_pause_keeps_no_slot():
    throttle = Throttle(1)
    ticket = await throttle.acquire("a")
    with anyio.move_on_after(1) as queued:
        await throttle.acquire("a")
    throttle.tighten(ticket, 5)
    throttle.release(succeeded=False)
    with anyio.move_on_after(1) as paused:
        await throttle.acquire("a")
    assert queued.cancelled_caught and paused.cancelled_caught
    with anyio.fail_after(5):
        await throttle.acquire("a")
