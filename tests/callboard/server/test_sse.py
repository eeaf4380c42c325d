import anyio
import pytest

from callboard.server.sse import WRITE_BYTES, EventStream
from tests.support import virtual_time

pytestmark = pytest.mark.anyio


@virtual_time
async def test_events_share_a_write_but_a_full_or_last_one_does_not_wait():
    async def frames():
        for n, size in enumerate([1, 1, 1, WRITE_BYTES, 1]):
            yield str(n), b"[%b]" % (b"7" * size)
            await anyio.sleep(0.001)

    async def send(message):
        writes.append((round((anyio.current_time() - began) * 1e3), message["body"][:5]))

    stream, writes, began = EventStream(frames(), report=None), [], anyio.current_time()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stream.read)
        await send({"body": await stream.write(send, recheck=lambda: None)})
    assert writes == [(0, b"id: 0"), (3, b"id: 3"), (5, b"id: 4")]
