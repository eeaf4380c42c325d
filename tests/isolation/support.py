"""Real repos, sites and processes for the tests of isolation."""

import os
import shutil
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import psutil
import pytest

from callboard.isolation.site import Assignment, IsolationSettings, Site, check_repos

AGENT_ID = "0b9f6c1e-3a52-4c77-9d11-5e0a8f2b7c34"
GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_SYSTEM": os.devnull,
    **{f"GIT_{role}_NAME": "User" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "user@example.com" for role in ("AUTHOR", "COMMITTER")},
}


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            unavailable(f"{program} is not installed")


def git(where, *arguments):
    done = subprocess.run(
        ["git", *map(str, arguments)], cwd=where, env=GIT_ENV, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def commit(repo, files, message="Change"):
    write(repo, files)
    git(repo, "add", "--all")
    git(repo, "commit", "--message", message)
    return git(repo, "rev-parse", "HEAD")


def make_repo(path, files=None, *options):
    path.mkdir(parents=True)
    git(path, "init", "--initial-branch=main", *options)
    commit(path, files or {"app.py": "one\n", ".gitignore": "ignored/\n.env\n"}, "Start")
    return path


def fingerprint(folder):
    """Each path with its mode, its time and its bytes."""
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def running(word):
    """The live processes that have `word` on their command line."""
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if word in " ".join(process.info["cmdline"] or ())]


async def until(condition, limit_s=30):
    """For processes, which send no word of having started or died."""
    with anyio.fail_after(limit_s):
        while not condition():
            await anyio.sleep(0.01)


class Host:
    """A stand-in home, an environment and a data directory."""

    def __init__(self, folder: Path):
        self.data = folder / "data"
        self.home = folder / "user"
        self.home.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        self.sandbox = "auto"
        self.now = time.time

    def site(self, caller_env=None, **settings):
        return Site(
            self.data,
            env=self.env,
            blocking=anyio.to_thread.run_sync,
            now=lambda: self.now(),
            settings=IsolationSettings(**{"sandbox": self.sandbox, **settings}),
            caller_env=caller_env or {},
        )

    @asynccontextmanager
    async def run(self, *repos, settings=None, **fields):
        async with self.site(**settings or {}) as site:
            place = site.workplace(assignment(*repos, **fields))
            try:
                yield place
            finally:
                await place.aclose()


def assignment(*repos, conversation="c1", workspace="w1", **fields):
    return Assignment(
        workspace_id=workspace,
        conversation_id=conversation,
        run_id="r1",
        agent_name="Coder",
        agent_id=AGENT_ID,
        repos=check_repos(repos),
        **fields,
    )


async def sh(place, command, *, ok=True):
    """The output of a command that must succeed, or fail, or with `ok=None` may do either."""
    if "curl" in command:
        need("curl")
    done = await place.shell(command, timeout_s=60)
    assert not done.timed_out, done.output
    assert ok is None or (done.exit_code == 0) == ok, done.output
    return done.output.strip()


class Guardrails:
    """Records the questions, and denies the given effects."""

    def __init__(self, *denied):
        self.denied, self.asked = denied, []

    async def __call__(self, effect, detail):
        self.asked.append((effect, detail))
        return "the rules say no" if effect in self.denied else None
