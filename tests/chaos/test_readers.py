import sys

import anyio
import pytest

from callboard import maintenance
from callboard.store.disk import COMMITS_BETWEEN_SWEEPS, READERS
from tests.support import Script, ask

pytestmark = pytest.mark.anyio

KILLED_READERS = """
import os, pathlib, signal, sys
from callboard.store.maintenance.access import frozen
for _ in range(int(sys.argv[2])):
    if not (child := os.fork()):
        with frozen(pathlib.Path(sys.argv[1])):
            os.kill(os.getpid(), signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
"""


@pytest.fixture
def anyio_backend():
    return "trio"


async def kill_readers(data, count):
    """Each dies inside a transaction."""
    await anyio.run_process([sys.executable, "-c", KILLED_READERS, data, str(count)], stderr=None)


async def test_readers_that_are_killed_again_and_again_do_not_use_up_the_slots(opened):
    async with opened(Script()) as runtime:
        chat = await runtime.conversation("c")
        await kill_readers(opened.data, READERS + 50)
        assert (await ask(chat)).delivered
        assert maintenance.verify(opened.data).ok


async def test_a_killed_reader_does_not_make_the_file_grow_for_ever(opened):
    async def size_after_many_commits():
        for _ in range(COMMITS_BETWEEN_SWEEPS + 10):
            await runtime.set_rules([])
        return (opened.data / "store/data.mdb").stat().st_size

    async with opened(Script()) as runtime:
        await runtime.set_rules([])
        await kill_readers(opened.data, 1)
        assert await size_after_many_commits() * 1.1 > await size_after_many_commits()
