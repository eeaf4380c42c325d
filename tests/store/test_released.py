"""What a release has stored opens in every later one."""

import json

import pytest

from callboard import maintenance
from callboard.store.store import FORMAT_VERSION
from tests.store.released import FIXTURES, WORK_FIXTURES, load, read_whole, rows_of
from tests.store.released.scene import Scene
from tests.store.released.team import Team
from tests.support import ask, assert_paired, results, said

pytestmark = pytest.mark.anyio


@pytest.fixture(params=FIXTURES, ids=lambda path: path.stem)
def fixture(request):
    return request.param


@pytest.fixture
def data(fixture, tmp_path):
    return load(rows_of(fixture), tmp_path / "data")


def as_known(now, then):
    """`now` without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: as_known(now[name], then[name]) for name in then if name in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(as_known, now, then))
    return now


def test_the_current_format_has_a_fixture():
    for fixtures in (FIXTURES, WORK_FIXTURES):
        assert str(FORMAT_VERSION) in {path.stem.split("-")[1] for path in fixtures}


def test_it_is_whole(data):
    assert maintenance.verify(data).flaws == []


async def test_it_reads_as_it_did(data, fixture):
    then = json.loads(fixture.with_suffix(".json").read_bytes())
    async with Scene(resumed=True).open(data, recover=False) as runtime:
        assert as_known(await read_whole(runtime), then) == then


async def test_its_receipts_facts_and_search_index_still_serve(data):
    scene = Scene(resumed=True)
    async with scene.open(data, recover=False) as runtime:
        chat = await runtime.conversation("finished", agent="workspace")
        before = await chat.messages()
        (keyed,) = (message for message in before if message.author)
        await chat.send(keyed.text, key="marmot")
        assert await chat.messages() == before
        for scope in ("conversation", "agent", "workspace"):
            await ask(await runtime.conversation("finished", agent=scope), "Again.")
            assert f"marmot is known in the {scope}." in scene.requests[-1].system
        await ask(chat, 'do [["get_messages", {"query": "goodbye"}]]')
        assert "Goodbye, marmot." in results(scene.requests[-1])[-1].content


async def test_its_open_runs_resume(data):
    scene = Scene(resumed=True)
    async with scene.open(data) as runtime:
        (approval,) = await runtime.approvals()
        await runtime.approve(approval.id)
        await (await runtime.conversation("taken over")).hand_back()
        assert await runtime.idle() == []
        for info in await runtime.conversations():
            logs = await (await runtime.conversation(info.name)).runs()
            assert all(log.delivered or log.successor_run_id for log in logs), info.name
        goal = await (await runtime.conversation("in a goal")).goal()
        assert (goal.status, goal.segments) == ("exhausted", 2)
    assert scene.paid == ["the baker"]
    (request,) = (each for each in scene.requests if each.conversation == "in a tool")
    assert "outcome is unknown" in results(request)[0].content
    assert said(request).count("A steer that waits.") == 1
    for request in scene.requests:
        assert_paired(request)
    assert maintenance.verify(data).flaws == []


@pytest.mark.parametrize("fixture", WORK_FIXTURES, ids=lambda path: path.stem)
async def test_its_work_reads_as_it_did_and_goes_on(data, fixture):
    then = json.loads(fixture.with_suffix(".json").read_bytes())
    assert all(then.values()) and maintenance.verify(data).flaws == []
    async with Team(resumed=True).open(data, recover=False) as runtime:
        assert as_known(await Team.read(runtime), then) == then
        await (chat := await runtime.conversation("held")).hand_back()
        assert await runtime.idle() == []
        assert [message.text for message in await chat.messages()].count("Owed") == 1
        (run,) = await runtime.pipeline_runs(pipeline="p")
        run = await runtime.pipeline_run(run.id)
        assert (run.status, run.steps["b"].output) == ("completed", {"from": "the input"})
    assert maintenance.verify(data).flaws == []
