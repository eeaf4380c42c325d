import subprocess
import sys
from contextlib import suppress
from itertools import count

import anyio
import pytest

from callboard import Agent, Context, Runtime, StoreError, Text, maintenance, tool
from callboard.testing import FunctionModel
from tests.isolation.support import need, unavailable
from tests.store.released import stored
from tests.support import ask, call

pytestmark = pytest.mark.anyio

OPEN = """
import sys, anyio, callboard
async def main():
    async with callboard.Runtime.open(sys.argv[1]) as runtime:
        await runtime.set_rules([])
anyio.run(main)
"""


@pytest.fixture
def volume(tmp_path):
    """2 MiB, of which `ballast` takes most."""
    need("mount")
    (path := tmp_path / "volume").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", path]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        unavailable(f"cannot mount a tmpfs: {done.stderr.strip()}")
    (path / "ballast").write_bytes(bytes(1_500_000))
    yield path
    subprocess.run(["umount", path], check=True)


def fill(volume):
    with suppress(OSError), open(volume / "ballast", "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def opening(volume, effects):
    @tool
    async def charge(context: Context) -> str:
        effects.append(context.call_id)
        return "charged"

    async def reply(request):
        yield Text("Done.") if request.turn else call("charge")

    agent = Agent(name="clerk", model=FunctionModel(reply), tools=[charge])
    return Runtime.open(volume / "data", agents=[agent])


async def test_a_full_disk_gives_a_clear_error_and_loses_nothing_acknowledged(volume):
    acknowledged, closed, effects, errors = [], [], [], []

    async def talk(name):
        try:
            chat = await runtime.conversation(name)
            for n in count():
                run = await chat.send(text := f"{name}{n} " + "x" * 3000)
                acknowledged.append(text)
                with anyio.move_on_after(0.2):  # Its recovery may be waiting for space.
                    closed.append(await run.wait())
        except StoreError as error:
            errors.append(str(error))

    async with opening(volume, effects) as runtime, anyio.create_task_group() as tasks:
        for name in "abcd":
            tasks.start_soon(talk, name)
    assert acknowledged and len(errors) == 4
    assert all("disk full" in error and str(volume) in error for error in errors), errors
    assert maintenance.verify(volume / "data").flaws == []

    (volume / "ballast").unlink()
    async with opening(volume, effects) as runtime:
        assert await runtime.idle() == []
        chats = [await runtime.conversation(name) for name in "abcd"]
        texts = [each.text for chat in chats for each in await chat.messages() if not each.agent]
        assert sorted(texts) == sorted(acknowledged)
        assert [await (await runtime.run(log.id)).log() for log in closed] == closed
        assert (await ask(chats[0])).delivered
    assert len(set(effects)) == len(effects)
    assert maintenance.verify(volume / "data").flaws == []


async def test_on_a_full_disk_the_store_reads_and_a_copy_fails_without_harm(volume, tmp_path):
    data = volume / "data"
    async with opening(volume, []) as runtime:
        await ask(await runtime.conversation("c"))
    before = stored(data)
    fill(volume)
    for copy in (maintenance.compact, lambda data: maintenance.backup(data, volume / "backup")):
        with pytest.raises(StoreError, match="disk full"):
            copy(data)
    left = {path.name for path in volume.rglob("*")}
    assert left == {"ballast", "data", "lock", "store", "data.mdb", "lock.mdb"}
    assert stored(data) == before
    assert maintenance.backup(data, tmp_path / "elsewhere").rows == len(before)


async def test_a_new_or_restored_store_on_a_full_disk_is_an_error_and_no_crash(volume):
    async with opening(volume, []) as runtime:
        await ask(await runtime.conversation("c"))
    maintenance.backup(volume / "data", volume / "restored")
    fill(volume)
    for name in ("new", "restored"):
        command = [sys.executable, "-c", OPEN, volume / name]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, "StoreError" in done.stderr) == (1, True), done.stderr
