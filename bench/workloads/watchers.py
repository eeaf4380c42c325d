"""A thousand event streams on one server, a tenth of them to readers that never read."""

import socket
from contextlib import ExitStack
from pathlib import Path
from statistics import quantiles
from types import ModuleType
from urllib.parse import urlsplit

import anyio
import psutil

from bench.report import Report, pick
from bench.runner import Bench, Figures
from bench.script import DELTA_CHARS, expect
from bench.workloads.streams import Stopwatch

READERS_PER_CONVERSATION = 10
DELTAS_PER_S = 2
# A flood is 16 such replies. That is 8 MB, which is more than the kernel buffers for a socket.
FLOOD = "125 0.001 4000"


async def probe(driver: ModuleType, data: Path, clients: int, seconds: float) -> Figures:
    stalled, deltas = clients // 10, round(seconds * DELTAS_PER_S)
    async with driver.served(data) as (runtime, address):
        count = (clients - stalled) // READERS_PER_CONVERSATION
        chats = [await runtime.conversation(f"live-{n}", agent="clock") for n in range(count)]
        cursors = [(chat, await chat.cursor()) for chat in chats]
        feeds = [chat.events(after=at) for chat, at in cursors * READERS_PER_CONVERSATION]
        flood = await runtime.conversation("flood", agent="clock")

        async def read(feed, stopwatch: Stopwatch) -> None:
            while (event := await anext(feed)).type != "done":
                if event.type == "text":
                    stopwatch.text(event.text)

        async def lateness_ms(deltas: int) -> list[float]:
            """Its percentiles."""
            stopwatches = [Stopwatch() for _ in feeds]
            async with anyio.create_task_group() as tasks:
                for pair in zip(feeds, stopwatches, strict=True):
                    tasks.start_soon(read, *pair)
                for chat in chats:
                    await chat.send(f"{deltas} {1 / DELTAS_PER_S} {DELTA_CHARS}")
                    await anyio.sleep(1 / DELTAS_PER_S / len(chats))
            expect("deltas", {len(each.late_ms) for each in stopwatches}, {deltas})
            return quantiles([late for each in stopwatches for late in each.late_ms], n=100)

        async def megabytes_after_a_flood() -> float:
            for _ in range(16):
                expect("the flood", (await (await flood.send(FLOOD)).wait()).status, "completed")
            memory = psutil.Process(address.pid).memory_info()
            return (memory.rss - getattr(memory, "shared", 0)) / 1e6  # Without the store's pages.

        await lateness_ms(2)
        before_mb = await megabytes_after_a_flood()
        alone = await lateness_ms(deltas)
        with ExitStack() as sockets:
            idlers = [sockets.enter_context(_stalled_reader(address)) for _ in range(stalled)]
            stalled_mb = await megabytes_after_a_flood()
            beside = await lateness_ms(deltas)
            await megabytes_after_a_flood()
            later_mb = await megabytes_after_a_flood()
            expect("stalled readers", {each.recv(12) for each in idlers}, {b"HTTP/1.1 200"})
    return {
        "p50 ms, none stalled": alone[49],
        "p50 ms, beside the stalled": beside[49],
        "p99 ms, none stalled": alone[98],
        "p99 ms, beside the stalled": beside[98],
        "server MB, none stalled": before_mb,
        "server MB, each 8 MB behind": stalled_mb,
        "server MB, each 24 MB behind": later_mb,
        "KB kept per MB left unread": (later_mb - stalled_mb) * 1e3 / (16 * stalled),
    }


def _stalled_reader(address) -> socket.socket:
    url = urlsplit(address.url)
    reader = socket.create_connection((url.hostname, url.port))
    reader.sendall(
        f"GET /v1/chat/events?conversation=flood HTTP/1.1\r\nHost: {url.netloc}\r\n"
        f"Authorization: Bearer {address.token}\r\n\r\n".encode()
    )
    reader.recv(1, socket.MSG_PEEK)
    return reader


def compare(bench: Bench) -> Report:
    clients, seconds = (100, 1) if bench.quick else (1_000, 5)
    ours = [each for each in bench.agent_runtimes if each.ours][-1:]
    figures = bench.medians(
        ours,
        lambda each: bench.probe(
            __name__, each, "callboard_http", clients=clients, seconds=seconds
        ),
    )
    columns = {name: pick(figures, name) for own in figures.values() for name in own}
    report = Report(
        f"{clients:,} SSE clients, a tenth stalled; the rest get {DELTAS_PER_S} deltas a second",
        ours,
        columns,
    )
    for name, bound in ("p99 ms, beside the stalled", 50), ("KB kept per MB left unread", 20):
        report.at_most(name, columns.get(name, {}), bound)
    return report
