import anyio
import pytest

from callboard import InvalidInput
from tests.support import (
    Gate,
    Script,
    call,
    git_repo,
    run_until_killed,
    said,
    until,
    virtual_time,
    waiting_tool,
)

pytestmark = pytest.mark.anyio


async def test_a_takeover_pauses_at_the_boundary_and_hand_back_tells_what_changed(opened, tmp_path):
    repo = git_repo(tmp_path / "repo", {"a.txt": "old\n"})
    model = Script(call("wait"), "Done.")
    async with opened(model, waiting_tool(gate := Gate())) as runtime:
        chat = await runtime.conversation("c", repos=[repo])
        run = await chat.send("Go")
        await gate.reached.wait()
        await chat.take_over("Ada")
        gate.open()
        await until(run, "paused")
        assert ((await run.log()).liveness, len(model.requests)) == ("blocked", 1)
        (next(opened.data.rglob("a.txt"))).write_text("new\n")
        await chat.hand_back("Mind the tests.")
        assert (await run.wait()).delivered
        with pytest.raises(InvalidInput):
            await chat.hand_back()
    told = said(model.requests[1])[-1]
    assert told.startswith("[Ada]") and "a.txt" in told and told.endswith("Mind the tests.")


async def test_a_takeover_survives_sigkill_and_holds_new_dispatches_back(opened):
    run_until_killed(
        opened.data,
        """
        async def main():
            async with Runtime.open(DATA, agents=[Agent(name="coder", model=Script())]) as runtime:
                await (await runtime.conversation("c")).take_over()
                await die()
        """,
    )
    async with opened(model := Script()) as runtime:
        chat = await runtime.conversation("c")
        run = await chat.send("Go")
        ((log, why),) = await runtime.idle()
        assert (log.status, log.liveness, model.requests) == ("pending", "blocked", [])
        assert "taken over" in why
        await chat.hand_back()
        assert (await run.wait()).delivered
    assert said(model.requests[0])[0] == "Go" and len(model.requests) == 1


@virtual_time
async def test_a_pause_is_not_silence_and_outlasts_the_runtime(opened):
    model = Script(call("wait"), "Done.")
    wait = waiting_tool(lambda: anyio.sleep(1))
    async with opened(model, wait, silence_limit_s=60) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await anyio.sleep(0.5)
        await run.pause()
        await anyio.sleep(3_600)
        assert (await run.log()).liveness == "blocked"
    async with opened(model, wait) as runtime:
        assert "paused" in (await runtime.idle())[0][1]
        run = await runtime.run(run.id)
        await run.resume()
        assert (await run.wait()).delivered


async def test_the_runtime_is_idle_once_its_only_run_has_paused(opened):
    async with opened(Script(call("wait"), "Done."), waiting_tool(gate := Gate())) as runtime:
        run = await (await runtime.conversation("c")).send("Go")
        await gate.reached.wait()
        await run.pause()
        gate.open()
        ((log, why),) = await runtime.idle()
    assert (log.id, log.liveness, why) == (run.id, "blocked", "It is paused.")
