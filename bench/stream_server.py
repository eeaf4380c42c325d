"""A Chat Completions server that costs one `send` per delta: `python -m bench.stream_server N S`.

It prints its port, answers one request at once as a warm-up, and holds the next N until all have
come. Then it streams to all for S seconds, and prints how late it was itself (p99, in ms). Each
delta's text is the time at which it was due, in microseconds of the machine's monotonic clock.
It exits when its standard input closes.
"""

import asyncio
import json
import os
import re
import sys
import time
from statistics import quantiles
from threading import Thread

from bench.script import DELTA_CHARS, HTTP_MODEL

DELTAS_PER_S = 50
# Streams are spread over the interval between two deltas, as unrelated ones would be.
PHASES = 20
# A runtime that bounds its open requests never sends all N. Those held back get overdue deltas.
STRAGGLER_WAIT_S = 2.0
# Keeps the work of closing one run out of the way of another's last deltas.
CLOSING_PAUSE_S = 0.2

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def _frame(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _chunk(**fields: object) -> bytes:
    common = {
        "id": "chatcmpl-1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": HTTP_MODEL,
    }
    return _frame(json.dumps(common | fields, separators=(",", ":")))


def _choice(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
    return _chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])


def _delta(due_s: float) -> bytes:
    return _choice({"content": f"{int(due_s * 1e6):0{DELTA_CHARS}}"})


OPENING = HEAD + _choice({"role": "assistant", "content": ""})
CLOSING = (
    _choice({}, "stop")
    + _chunk(choices=[], usage={"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18})
    + _frame("[DONE]")
    + b"0\r\n\r\n"
)


class Server:
    def __init__(self, streams: int, seconds: float) -> None:
        self._streams = streams
        self._deltas = round(seconds * DELTAS_PER_S)
        self._held: list[asyncio.StreamWriter] = []
        self._arrived = asyncio.Event()
        self._holding = False
        self._began_s = time.monotonic()

    async def serve(self) -> None:
        server = await asyncio.start_server(self._answer, "127.0.0.1", 0, backlog=4096)
        print(server.sockets[0].getsockname()[1], flush=True)
        await self._arrived.wait()
        self._holding = True
        await self._gather()
        self._holding = False
        print(await self._stream(), flush=True)
        await server.serve_forever()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while True:
            try:
                head = await reader.readuntil(b"\r\n\r\n")
            except (asyncio.IncompleteReadError, ConnectionError):
                return
            await reader.readexactly(int(re.findall(rb"(?i)content-length: *(\d+)", head)[0]))
            writer.write(OPENING)
            if self._holding:
                self._held.append(writer)
            else:
                writer.write(_delta(self._began_s) * self._deltas + CLOSING)
            self._arrived.set()

    async def _gather(self) -> None:
        while len(self._held) < self._streams:
            self._arrived.clear()
            try:
                await asyncio.wait_for(
                    self._arrived.wait(), STRAGGLER_WAIT_S if self._held else None
                )
            except TimeoutError:
                return

    async def _stream(self) -> float:
        phases = [self._held[phase::PHASES] for phase in range(PHASES)]
        self._began_s = time.monotonic()
        late_ms = []
        for tick in range(self._deltas * PHASES):
            due_s = self._began_s + tick / (DELTAS_PER_S * PHASES)
            await asyncio.sleep(due_s - time.monotonic())
            delta = _delta(due_s)
            for writer in phases[tick % PHASES]:
                writer.write(delta)
            late_ms.append((time.monotonic() - due_s) * 1e3)
        await asyncio.sleep(CLOSING_PAUSE_S)
        for writer in self._held:
            writer.write(CLOSING)
        return quantiles(late_ms, n=100)[-1]


def _exit_with_client() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    Thread(target=_exit_with_client, daemon=True).start()
    asyncio.run(Server(int(sys.argv[1]), float(sys.argv[2])).serve())
