"""Ending children that no sandbox holds together.

A process group dies with its command. A process that has left the group is found by a mark in its
environment. If the runtime is killed, a small shell kills the groups at once, and the next
runtime sweeps up the rest.
"""

import os
import secrets
import subprocess
from contextlib import suppress
from pathlib import Path

MARK_VARIABLE = "CALLBOARD_LAUNCH"
# Each line lists the live groups. The input ends when the runtime does, however that comes about.
_LIFELINE = 'while read -r line; do groups=$line; done; for g in $groups; do kill -9 "-$g"; done'
_MAX_SWEEPS = 20


class Strays:
    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "children"
        self._id = secrets.token_hex(8)
        self._launches = 0
        self._groups: set[int] = set()
        self._lifeline: subprocess.Popen[bytes] | None = None

    def new_mark(self) -> str:
        """The mark for a launch that is about to happen."""
        if self._lifeline is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / self._id).write_text(_identify(os.getpid()))
            self._lifeline = subprocess.Popen(
                ["/bin/sh", "-c", _LIFELINE],
                env={},
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        self._launches += 1
        return f"{self._id}.{self._launches}."

    def started(self, group: int) -> None:
        self._groups.add(group)
        self._tell_lifeline()

    def ended(self, group: int) -> None:
        self._groups.discard(group)
        self._tell_lifeline()

    def _tell_lifeline(self) -> None:
        if self._lifeline and self._lifeline.stdin:
            with suppress(BrokenPipeError):
                self._lifeline.stdin.write(f"{' '.join(map(str, self._groups))}\n".encode())

    @property
    def any_recorded(self) -> bool:
        return self._folder.exists()

    def close(self) -> None:
        """Blocking. Kill this runtime's children, and those of runtimes that have died."""
        if lifeline := self._lifeline:
            self._lifeline = None
            lifeline.kill()  # Its input may never end: a fork of this process holds it too.
            lifeline.communicate()
        for record in self._folder.glob("*"):
            owner = record.read_text()
            if record.name == self._id or not owner or _identify(int(owner.split()[0])) != owner:
                sweep(f"{record.name}.")
                record.unlink()
        with suppress(OSError):
            self._folder.rmdir()


def _identify(pid: int) -> str:
    """A process number with its start time, since numbers are used again."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return f"{pid} {process.create_time()}"
    return ""


def sweep(*marks: str) -> None:
    """Blocking. Kill each process whose mark starts with one of these, and its descendants."""
    import psutil

    for _ in range(_MAX_SWEEPS):
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.environ().get(MARK_VARIABLE, "").startswith(marks):
                    found.append(process)
        if not found:
            return
        _kill_families({process.pid for process in found})


def _kill_families(pids: set[int]) -> None:
    import psutil

    parents = {process: process.info["ppid"] for process in psutil.process_iter(["ppid"])}
    while more := {p.pid for p, parent in parents.items() if parent in pids} - pids:
        pids |= more
    for process in parents:
        if process.pid in pids:
            with suppress(psutil.Error):
                process.kill()
