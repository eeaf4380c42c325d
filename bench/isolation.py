"""What a worktree and the sandbox cost. Run it with `python -m bench.isolation [FILES]`.

The contenders take turns in each round, and each figure is a median.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median

import anyio

from callboard.isolation.site import Assignment, IsolationSettings, Site, check_repos
from callboard.isolation.workplace import Workplace

PROVISION_ROUNDS = 7
SHELL_ROUNDS = 200
GIT = ("git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0")


def make_repo(path: Path, files: int) -> None:
    """Text files of 0.1 to 4 KB in folders of 100, packed as after a clone."""
    words = random.Random(0)
    for number in range(files):
        file = path / f"package{number // 100}" / f"module{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        lines = (f"name_{words.randrange(9999)} = {n}\n" for n in range(words.randrange(8, 250)))
        file.write_text("".join(lines))
    for command in ("init -q", "add --all", "commit -qm Start", "repack -adq"):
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


async def provisioning(site: Site, repo: Path) -> None:
    async def worktree_add(number: int) -> None:
        target = repo.with_name(f"plain{number}")
        await anyio.run_process([*GIT, "worktree", "add", "--detach", str(target)], cwd=repo)

    contenders = {
        "git worktree add": worktree_add,
        "first conversation": lambda n: workplace(site, repo, f"w{n}", "first").prepare(),
        "later conversation": lambda n: workplace(site, repo, f"w{n}", "later").prepare(),
    }
    figures = await race(contenders, PROVISION_ROUNDS, sync=True)
    for name, ms in figures.items():
        print(f"  {name:20}{ms:8.0f} ms{ms / figures['git worktree add']:7.2f}x")


async def shell_calls(site: Site, bare: Site, repo: Path) -> None:
    async def call(place: Workplace, _: int) -> None:
        done = await place.shell("echo ok", timeout_s=10)
        if done.output != "ok\n":
            raise RuntimeError(done.output)

    contenders = {
        "no sandbox": partial(call, workplace(bare, repo, "w0", "first")),
        "sandbox": partial(call, workplace(site, repo, "w0", "first")),
    }
    figures = await race(contenders, SHELL_ROUNDS, sync=False)
    for name, ms in figures.items():
        print(f"  {name:20}{ms:8.1f} ms{ms - figures['no sandbox']:+7.1f} ms")


async def main(folder: Path, files: int) -> None:
    open_site = partial(
        Site, folder / "data", env=os.environ, blocking=anyio.to_thread.run_sync, now=time.time
    )
    async with open_site() as site, open_site(settings=IsolationSettings(sandbox="off")) as bare:
        print(f"{site.describe()}; load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
        print(f"Provisioning {files:,} files (target: at most 1.2x)")
        await provisioning(site, folder / "repo")
        if site.sandboxed:
            print("One bash call (target: at most +15 ms)")
            await shell_calls(site, bare, folder / "repo")


if __name__ == "__main__":
    file_count = int(sys.argv[1]) if sys.argv[1:] else 10_000
    with tempfile.TemporaryDirectory(prefix="callboard-bench-") as scratch:
        make_repo(Path(scratch, "repo"), file_count)
        anyio.run(main, Path(scratch), file_count, backend="trio")
