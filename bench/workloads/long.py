"""One run of many tool turns: whether a turn costs more as the history grows."""

from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from types import ModuleType

from bench.contenders import Contender
from bench.probe import settle
from bench.report import DURABLE_PEERS, Column, Report, against, divide, pick
from bench.runner import Bench, Figures
from bench.script import Script

WARM_UP_TURNS = 20
# A run that is over sooner is repeated, each time in a new conversation.
LEAST_TIMED_S = 0.3
# A slower peer would spend minutes on the longest run.
SLOWEST_MS_PER_TURN = 1
MEASURED_ONCE_MS_PER_TURN = 10


async def probe(driver: ModuleType, data: Path, turns: int) -> Figures:
    script = Script(WARM_UP_TURNS, deltas_per_turn=2)
    times_s: list[float] = []
    async with driver.open_runtime(data, script) as run:
        await script.play(run, "warm-up")
        settle()
        script.tool_turns = turns
        while sum(times_s) < LEAST_TIMED_S:
            began = perf_counter()
            await script.play(run, f"run-{len(times_s)}")
            times_s.append(perf_counter() - began)
    stored_turns = WARM_UP_TURNS + turns * len(times_s)
    return {
        "ms_per_turn": median(times_s) * 1e3 / turns,
        "bytes_per_turn": _allocated_bytes(data) / stored_turns,
    }


def _allocated_bytes(directory: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in directory.rglob("*") if path.is_file())


def compare(bench: Bench) -> Report:
    short, middle, longest = (5, 20, 100) if bench.quick else (50, 500, 5_000)
    report = Report("Long run: tool turns of 2 deltas, one run at a time", bench.agent_runtimes)

    measured_once: dict[Contender, Figures] = {}

    def measure(contender: Contender) -> Figures:
        """All sizes side by side, since their ratio is a target too."""
        if contender in measured_once:
            return measured_once[contender]
        figures: Figures = {}
        for turns in (short, middle, longest):
            ms_per_turn = figures.get(f"ms_per_turn {middle}", 0)
            if ms_per_turn > SLOWEST_MS_PER_TURN and not contender.ours:
                if ms_per_turn > MEASURED_ONCE_MS_PER_TURN:
                    measured_once[contender] = figures
                break
            if not (taken := bench.probe(__name__, contender, turns=turns)):
                return {}
            figures |= {f"{name} {turns}": value for name, value in taken.items()}
        return figures

    column = partial(pick, bench.medians(bench.agent_runtimes, measure))
    time: dict[int, Column] = {n: column(f"ms_per_turn {n}") for n in (short, middle, longest)}
    disk: dict[int, Column] = {n: column(f"bytes_per_turn {n}") for n in time}
    slowdown = divide(time[longest], time[short])
    over_durable = against(time[middle], DURABLE_PEERS, min)
    speed_up = {each: 1 / ratio for each, ratio in over_durable.items()}
    report.columns = {
        **{f"ms/turn at {n:,}": time[n] for n in time},
        f"ms/turn at {longest:,} over {short}": slowdown,
        f"speed at {middle} over the best durable peer": speed_up,
        **{
            f"KB on disk at {n:,}": {each: size * n / 1e3 for each, size in disk[n].items()}
            for n in disk
        },
    }
    report.notes.append(
        f"A peer that takes over {SLOWEST_MS_PER_TURN} ms a turn at {middle} "
        f"is not run at {longest:,}; over {MEASURED_ONCE_MS_PER_TURN} ms, it gets one round."
    )
    report.at_least(f"speed at {middle} turns over the best durable peer", speed_up, 4)
    report.at_most(f"ms/turn at {longest:,} turns over {short}", slowdown, 1.3)
    growth = divide(disk[longest], disk[middle])
    report.at_most(f"bytes/turn at {longest:,} turns over {middle}", growth, 1.3)
    return report
