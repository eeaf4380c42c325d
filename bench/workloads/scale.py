"""Whether opening, listing and dispatching cost more in a large store or a long conversation."""

from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter
from types import ModuleType

import anyio
import msgspec

from bench.report import Report, divide, pick
from bench.runner import Bench, Figures
from bench.script import expect

RUNS_PER_CONVERSATION = 10
PAGE = 100
SAMPLES = 200
WORDS = ("invoice", "server", "deploy", "garden", "ticket", "budget", "parser")


def _open(data: Path):
    from callboard import Limits, Runtime
    from callboard.load import RunShape, scripted_agent

    agent = scripted_agent(RunShape(turns=1, deltas=2))
    return Runtime.open(data, agents=[agent], limits=Limits(steering_queue=10**6))


async def _ms(action: Callable[[], Awaitable[object]]) -> float:
    began = perf_counter()
    await action()
    return (perf_counter() - began) * 1e3


async def _side_by_side(name: str, small: Callable, large: Callable) -> Figures:
    pairs = [(await _ms(small), await _ms(large)) for _ in range(SAMPLES)]
    return {
        f"{name} {size}": median(ms)
        for size, ms in zip("SL", zip(*pairs, strict=True), strict=True)
    }


async def _fill(data: Path, runs: int) -> None:
    """Do ten real runs in one conversation, and store its rows again under other ids."""
    from callboard.store import keys
    from callboard.store.directory import store_path
    from callboard.store.disk import LmdbDisk
    from callboard.store.store import Store

    async with _open(data) as runtime:
        chat = await runtime.conversation("original")
        ids = [chat.id]
        for _ in range(RUNS_PER_CONVERSATION):
            ids.append((await (await chat.send("Go")).wait()).id)
    names = keys.WorkspaceKeys("default").names
    # Every id starts with the time. Counting that down gives older ids, in the same order.
    stem = ids[0][:6]
    expect("ids of one moment", {each[:6] for each in ids}, {stem})
    with closing(LmdbDisk(store_path(data))) as disk:
        rows = [
            row for row in Store(disk).scan(b"") if not row[0].startswith((keys.RUNTIME, names))
        ]
        copies = runs // RUNS_PER_CONVERSATION - 1
        for first in range(0, copies, 1_000):
            changes = {}
            for copy in range(first, min(first + 1_000, copies)):
                older = f"{copy + 1:06x}"
                raw, text = (
                    (bytes.fromhex(stem), bytes.fromhex(older)),
                    (stem.encode(), older.encode()),
                )
                for key, value in rows:
                    changes[key[:17] + key[17:].replace(*raw)] = value.replace(*text)
                changes[names + keys.digest(older)] = msgspec.msgpack.encode(older + chat.id[6:])
            disk.commit(changes, [])


async def _store(data: Path, runs: int) -> Figures:
    small, large = data / "small", data / "large"
    await _fill(small, PAGE)
    await _fill(large, runs)
    numbers = count()

    async def reopen(data: Path) -> None:
        async with _open(data):
            pass

    async def list_page(runtime) -> None:
        expect("runs listed", len(await runtime.runs(limit=PAGE)), PAGE)

    async def dispatch(runtime) -> None:
        chat = await runtime.conversation(f"new-{next(numbers)}")
        expect("delivered", (await (await chat.send("Go")).wait()).delivered, True)

    figures = await _side_by_side("open", partial(reopen, small), partial(reopen, large))
    async with _open(small) as few, _open(large) as many:
        for name, action in (("list", list_page), ("dispatch", dispatch)):
            figures |= await _side_by_side(name, partial(action, few), partial(action, many))
    return figures


def _sentence(n: int) -> str:
    return f"Note {n}: " + " ".join(
        WORDS[(n * k) % len(WORDS)] + str(n % (97 * k)) for k in range(1, 12)
    )


async def _conversation(data: Path, messages: int) -> Figures:
    from callboard.harness.recall import Index

    async def dispatch(chat) -> None:
        run = await chat.send(_sentence(next(numbers)))
        expect("delivered", (await run.wait()).delivered, True)

    async def send(chat, some: range) -> None:
        for n in some:
            await chat.send(_sentence(n))

    numbers, chats = count(), []
    async with _open(data) as runtime:
        for size in (1_000, messages):
            chats.append(chat := await runtime.conversation(str(size)))
            async with anyio.create_task_group() as senders:
                for first in range(200):
                    senders.start_soon(send, chat, range(first, size, 200))
            await chat.idle()
            index = Index(chat._shelf.store, chat._shelf.keys.search_index)
            while index.indexed_through() < size - 32:  # noqa: ASYNC110 - before any timing
                await anyio.sleep(0.1)
        return await _side_by_side("history", *(partial(dispatch, chat) for chat in chats))


async def probe(driver: ModuleType, data: Path, runs: int, messages: int) -> Figures:
    return await _store(data, runs) | await _conversation(data / "talk", messages)


def compare(bench: Bench) -> Report:
    runs, messages = (10_000, 2_000) if bench.quick else (1_000_000, 100_000)
    ours = [each for each in bench.agent_runtimes if each.ours]
    measure = partial(bench.probe, __name__, runs=runs, messages=messages)
    column = partial(pick, bench.medians(ours, measure, rounds=1))
    report = Report("Scale: a large store, and a long conversation", ours)
    stores = f"{PAGE} runs", f"{runs:,} runs", 1.5
    for name, label, (small, large, bound) in (
        ("open", "open and close", stores),
        ("list", f"list {PAGE} runs", stores),
        ("dispatch", "a run in a new conversation", stores),
        ("history", "a run after", ("1,000 messages", f"{messages:,} messages", 2)),
    ):
        report.columns[f"ms: {label}, {small}"] = column(f"{name} S")
        report.columns[f"ms: {label}, {large}"] = column(f"{name} L")
        ratio = divide(column(f"{name} L"), column(f"{name} S"))
        report.at_most(f"{label}: {large} over {small}", ratio, bound)
    report.notes.append(
        f"Each time is the median of {SAMPLES}, taken in turns. The large store is copies of one "
        "real conversation, without their outbox entries, and is in the page cache."
    )
    return report
