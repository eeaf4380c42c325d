import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from callboard.harness.coding import turns
from callboard.harness.coding.turns import Turns

pytestmark = pytest.mark.anyio


def test_searches_never_overlap_and_none_has_to_finish_first(monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_S", 60)
    inside, started = [], set()

    def search(number):
        with (mine := Turns()):
            started.add(number)
            while len(started) < 4:
                inside.append(number)
                threading.Event().wait(0.001)
                assert inside == [number]
                inside.clear()
                mine.give_way(math.inf)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(search, range(4)))


async def test_a_search_that_is_stuck_does_not_stop_another(desk):
    desk.put({"a.txt": "needle\n"})
    with Turns():
        assert await desk.ok("search", pattern="needle") == "a.txt:1:needle"


async def test_a_search_that_ends_early_gives_up_its_turn(desk):
    desk.put({f"{n}.txt": "needle\n" for n in range(5)})
    assert "There are more" in await desk.ok("search", pattern="needle", limit=1)
    assert "There are more" in await desk.ok("find", pattern="*.txt", limit=1)
    assert not turns._floor.locked()
