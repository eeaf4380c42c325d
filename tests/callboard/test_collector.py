import gc

import pytest

from callboard import Runtime, StoreError
from callboard.collector import few_full_collections
from callboard.machine import Machine
from callboard.supervision import System
from tests.support import Script, ask

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def usual():
    before = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    yield gc.get_threshold()
    gc.set_threshold(*before)


def test_overlapping_holds_leave_the_thresholds_as_they_were(usual):
    first, second = few_full_collections(), few_full_collections()
    first.__enter__()
    second.__enter__()
    assert gc.get_threshold()[:2] == usual[:2] and gc.get_threshold()[2] > 100 * usual[2]
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == usual


def test_what_the_host_sets_meanwhile_is_kept():
    with few_full_collections():
        gc.set_threshold(50_000, 20, 100)
    assert gc.get_threshold() == (50_000, 20, 100)
    with few_full_collections():
        gc.set_threshold(9_000)
    assert gc.get_threshold() == (9_000, 20, 100)


async def test_an_open_runtime_has_given_the_collector_back(opened, usual):
    async with opened(Script("Hello.")) as runtime:
        await ask(await runtime.conversation("c"))
        assert gc.get_threshold() == usual


async def test_an_open_that_fails_gives_the_collector_back(tmp_path, usual):
    held = []

    class Failing(System):
        def running(self, root):
            held.append(gc.get_threshold())
            raise StoreError("No tree.")

    class Broken(Machine):
        def system(self, on_crash):
            return Failing()

    with pytest.raises(StoreError, match="No tree"):
        async with Runtime.open(tmp_path, machine=Broken()):
            pass
    assert held != [usual] and gc.get_threshold() == usual
