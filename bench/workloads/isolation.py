"""What a worktree and the sandbox cost.

The contenders take turns in each round, and each figure is a median.
"""

import os
import random
import subprocess
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from types import ModuleType

import anyio

from bench.report import Report, divide, pick
from bench.runner import Bench, Figures
from callboard.isolation.site import Assignment, IsolationSettings, Site, check_repos
from callboard.isolation.workplace import Workplace

SHELL_CALLS_PER_ROUND = 30
GIT = ("git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0")


def make_repo(path: Path, files: int, packed: bool) -> None:
    """Text files of 0.1 to 4 KB in folders of 100. A clone is `packed`; a new repo is not."""
    words = random.Random(0)
    for number in range(files):
        file = path / f"package{number // 100}" / f"module{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        lines = (f"name_{words.randrange(9999)} = {n}\n" for n in range(words.randrange(8, 250)))
        file.write_text("".join(lines))
    for command in ("init -q", "add --all", "commit -qm Start", *["repack -adq"] * packed):
        subprocess.run([*GIT, *command.split()], cwd=path, check=True)
    time.sleep(1)  # Git reads again the files that are as young as its index.
    subprocess.run([*GIT, "update-index", "--really-refresh"], cwd=path, check=True)


def workplace(site: Site, repo: Path, workspace: str, conversation: str) -> Workplace:
    return site.workplace(
        Assignment(
            workspace_id=workspace,
            conversation_id=conversation,
            run_id="run",
            agent_name="bench",
            agent_id="bench",
            repos=check_repos(repo),
        )
    )


async def race(
    contenders: Mapping[str, Callable[[int], Awaitable[object]]], rounds: int, *, sync: bool
) -> dict[str, float]:
    """Median milliseconds. With `sync`, none pays for writing out what the one before left."""
    times = defaultdict(list)
    for number in range(rounds):
        for name, contender in contenders.items():
            if sync:
                os.sync()
            start = time.perf_counter()
            await contender(number)
            times[name].append((time.perf_counter() - start) * 1000)
    return {name: median(values) for name, values in times.items()}


async def provisioning(site: Site, repo: Path, rounds: int) -> Figures:
    async def worktree_add(number: int) -> None:
        target = repo.with_name(f"plain{number}")
        await anyio.run_process([*GIT, "worktree", "add", "--detach", str(target)], cwd=repo)

    contenders = {
        "git worktree add": worktree_add,
        "first conversation": lambda n: workplace(site, repo, f"w{n}", "first").prepare(),
        "later conversation": lambda n: workplace(site, repo, f"w{n}", "later").prepare(),
    }
    return await race(contenders, rounds, sync=True)


async def shell_calls(site: Site, bare: Site, repo: Path, rounds: int) -> Figures:
    async def call(place: Workplace, _: int) -> None:
        done = await place.shell("echo ok", timeout_s=10)
        if done.output != "ok\n":
            raise RuntimeError(done.output)

    contenders = {
        "no sandbox": partial(call, workplace(bare, repo, "w0", "first")),
        "sandbox": partial(call, workplace(site, repo, "w0", "first")),
    }
    return await race(contenders, rounds * SHELL_CALLS_PER_ROUND, sync=False)


async def probe(driver: ModuleType, data: Path, files: int, packed: bool, rounds: int) -> Figures:
    make_repo(data / "repo", files, packed)
    open_site = partial(
        Site, data / "data", env=os.environ, blocking=anyio.to_thread.run_sync, now=time.time
    )
    async with open_site() as site, open_site(settings=IsolationSettings(sandbox="off")) as bare:
        figures = await provisioning(site, data / "repo", rounds)
        if packed and site.sandboxed:
            figures |= await shell_calls(site, bare, data / "repo", rounds)
            figures["added"] = figures["sandbox"] - figures["no sandbox"]
    return figures


def compare(bench: Bench) -> Report:
    files, rounds = (100, 1) if bench.quick else (10_000, bench.rounds + 2)
    ours = [each for each in bench.contenders if each.ours]
    report = Report(f"Isolation: a repo of {files:,} files", ours)
    for packed, kind in ((False, "never packed"), (True, "packed")):
        sizes = {"files": files, "packed": packed, "rounds": rounds}
        figures = {each: bench.probe(__name__, each, **sizes) for each in ours}
        plain = report.columns[f"{kind}: git worktree add, ms"] = pick(figures, "git worktree add")
        for name in ("first conversation", "later conversation"):
            ms = report.columns[f"{kind}: {name}, ms"] = pick(figures, name)
            report.at_most(f"{kind}: {name} over git worktree add", divide(ms, plain), 1.2)
    for name in ("no sandbox", "sandbox"):
        report.columns[f"bash call, {name}, ms"] = pick(figures, name)
    report.at_most("ms that the sandbox adds to a call", pick(figures, "added"), 15)
    return report
