"""The most streams over real HTTP that a runtime delivers to its callers in time."""

import os
import sys
import time
from array import array
from dataclasses import dataclass
from pathlib import Path
from statistics import quantiles
from subprocess import PIPE, Popen
from types import ModuleType

import anyio

from bench.probe import settle
from bench.report import PEERS, Report, against
from bench.runner import Bench, Figures
from bench.script import DELTA_CHARS, Reader, expect
from bench.stream_server import DELTAS_PER_S

P99_LIMIT_MS = 50
# A trial that misses by less than this may have met noise, and gets a second chance.
NEAR_MISS_MS = 100
# The first deltas compete with the last requests being sent.
UNSCORED_DELTAS = 15
SERVER_LIMIT_MS = 20
PRECISION = 1 / 8


class Stopwatch(Reader):
    """Keeps how late each delta was. A runtime may hand over several as one text."""

    def __init__(self) -> None:
        super().__init__()
        self.late_ms = array("d")

    def text(self, text: str) -> None:
        now_ms = time.monotonic() * 1e3
        for start in range(0, len(text), DELTA_CHARS):
            self.late_ms.append(now_ms - int(text[start : start + DELTA_CHARS]) / 1e3)


async def probe(driver: ModuleType, data: Path, streams: int, seconds: float) -> Figures:
    readers = [Stopwatch() for _ in range(streams)]
    command = [sys.executable, "-m", "bench.stream_server", str(streams), str(seconds)]
    with Popen(command, stdin=PIPE, stdout=PIPE) as server:  # noqa: ASYNC220 - before any timing
        os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        os.environ["OPENAI_API_KEY"] = "unused"
        async with driver.open_runtime(data, None) as run:
            await run("warm-up", Stopwatch())
            settle()
            async with anyio.create_task_group() as tasks:
                for number, reader in enumerate(readers):
                    tasks.start_soon(run, f"run-{number}", reader)
        server_p99_ms = float(server.stdout.readline())
    for reader in readers:
        expect("deltas", len(reader.late_ms), round(seconds * DELTAS_PER_S))
    late_ms = [late for reader in readers for late in reader.late_ms[UNSCORED_DELTAS:]]
    return {"p99_ms": quantiles(late_ms, n=100)[-1], "server_p99_ms": server_p99_ms}


@dataclass
class Search:
    """Doubles or halves until it has a count on each side of the limit, then closes in."""

    trying: int
    passed: int = 0
    failed: int = 0
    second_chance: bool = False
    server_late: bool = False

    @property
    def done(self) -> bool:
        gap = self.failed - self.passed
        return self.failed > 0 and gap <= max(1, self.passed * PRECISION)

    def record(self, figures: Figures) -> None:
        if figures["p99_ms"] < P99_LIMIT_MS:
            self.passed = self.trying
        elif figures["p99_ms"] < NEAR_MISS_MS and not self.second_chance:
            self.second_chance = True
            return
        else:
            self.failed = self.trying
            self.server_late = figures["server_p99_ms"] > SERVER_LIMIT_MS
        self.second_chance = False
        self.trying = (self.passed + self.failed) // 2 if self.failed else self.passed * 2


def compare(bench: Bench) -> Report:
    seconds = 0.5 if bench.quick else 2
    searches = {each: Search(trying=8 if bench.quick else 128) for each in bench.agent_runtimes}
    while searching := [each for each, search in searches.items() if not search.done]:
        for each in searching:
            streams = searches[each].trying
            if figures := bench.probe(__name__, each, streams=streams, seconds=seconds):
                searches[each].record(figures)
            else:
                del searches[each]
        if bench.quick:
            break

    most = {each: search.passed for each, search in searches.items()}
    over_best = against(most, PEERS)
    report = Report(
        f"Live streams: {DELTAS_PER_S} deltas a second each, p99 delivery under {P99_LIMIT_MS} ms",
        bench.agent_runtimes,
        {
            "most streams": most,
            "fewest that failed": {each: s.failed for each, s in searches.items() if s.failed},
            "over the best peer": over_best,
        },
    )
    report.notes += [
        f"The server itself ran late when {each.name} failed, so its figure may be too low."
        for each, search in searches.items()
        if search.server_late
    ]
    report.at_least("streams over the best peer", over_best, 2)
    return report
