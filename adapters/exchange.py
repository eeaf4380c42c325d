"""What the routes of an outside run have in common."""

from collections.abc import Awaitable, Callable
from typing import Final

import anyio
import h11

from callboard.adapters.lines import MAX_LINE_BYTES, Json, decode
from callboard.isolation.gateway.wire import Refusal, Wire
from callboard.isolation.tasks import task_group

JSON: Final = b"application/json"
BEAT_S: Final = 10.0


async def read_json(wire: Wire, request: h11.Request) -> tuple[Json, bytes]:
    """The object that was posted, and its bytes."""
    if request.method != b"POST":
        raise Refusal(405, "this route takes only POST.")
    body = bytearray()
    async for chunk in wire:
        body += chunk
        if len(body) > MAX_LINE_BYTES:
            raise Refusal(413, f"a request has at most {MAX_LINE_BYTES:,} bytes.")
    if (value := decode(data := bytes(body))) is None:
        raise Refusal(400, "the body must be one JSON object.")
    return value, data


async def reply_slowly(
    wire: Wire, kind: bytes, beat: Callable[[int], bytes], answer: Callable[[], Awaitable[bytes]]
) -> None:
    """An answer may wait for a person, for longer than a client waits for a silent server."""

    async def keep_alive() -> None:
        beats = 0
        while True:
            with anyio.move_on_after(BEAT_S):
                await answered.wait()
                return
            await wire.send(h11.Data(beat(beats := beats + 1)))

    answered = anyio.Event()
    await wire.start_reply(200, [(b"content-type", kind)])
    async with task_group() as tasks:
        tasks.start_soon(keep_alive)
        data = await answer()
        answered.set()
    await wire.send(h11.Data(data))
    await wire.send(h11.EndOfMessage())
