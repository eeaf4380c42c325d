"""Runs the demo from outside the runtime's process, and checks that each step took place."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import msgspec
import trio

from callboard.cli.display import Display
from callboard.cli.logs import print_tree
from callboard.cli.reading import find_run, reading
from callboard.cli.screen import Screen
from callboard.demo import project
from callboard.demo.script import ENTRY, STEER, TASK
from callboard.domain.agent import DEFAULT_WORKSPACE, workspace_id
from callboard.domain.dispatch import UNKNOWN_OUTCOME
from callboard.domain.errors import CallboardError
from callboard.domain.events import Debug, Event, ToolCall, ToolResult
from callboard.domain.runlog import AgentRunLog
from callboard.isolation.work import Work
from callboard.store.catalog import Catalog

_EVENT: Final[msgspec.json.Decoder[Event]] = msgspec.json.Decoder(Event)
_DIFF_COLOURS: Final = {"+": "green", "-": "red", "@": "cyan"}


def present() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up then too.
    with TemporaryDirectory(prefix="callboard-demo-") as folder, Screen() as screen:
        Director(Path(folder), screen).present()


class Director:
    def __init__(self, folder: Path, screen: Screen) -> None:
        self._folder = folder
        self._data = folder / "data"
        self._repo = folder / "leap"
        self._screen = screen
        self._display = Display(screen)
        self._events: list[Event] = []

    def present(self) -> None:
        screen = self._screen
        project.create(self._repo)
        self._narrate("The model is scripted. The git repo, the tools and the crash are real.")
        screen.line(TASK, "» ", fg="magenta")
        killed = self._run_until_killed()
        self._narrate("A new process opens the same data directory.")
        with self._worker() as worker:
            for _ in self._watch(worker):
                pass

        with reading(self._data) as store:
            shelf, run_id = find_run(Catalog(store, DEFAULT_WORKSPACE), None)
            logs = [record.log for record in shelf.runs()]
        work = Work(self._data, str(workspace_id(DEFAULT_WORKSPACE)), shelf.id)
        diff = "".join(trio.run(work.diff).values())
        if missed := self._missed(killed, logs, diff):
            raise CallboardError(f"The demo went wrong. This did not happen: {'; '.join(missed)}.")
        self._narrate("The diff, in the agent's own worktree. The source checkout is untouched.")
        for line in diff.splitlines():
            screen.line(line, fg=_DIFF_COLOURS.get(line[:1]))
        self._narrate("The run tree")
        print_tree(screen, logs, run_id)

    def _run_until_killed(self) -> bool:
        with self._worker(str(self._repo)) as worker:
            assert worker.stdin is not None
            for event in self._watch(worker):
                if isinstance(event, ToolCall) and not worker.stdin.closed:
                    worker.stdin.write(f"{STEER}\n".encode())
                    worker.stdin.close()
                elif isinstance(event, ToolResult) and event.partial and ENTRY in event.content:
                    worker.kill()
                    self._narrate(f"kill -9 {worker.pid}: the runtime dies inside that command.")
        return worker.returncode == -signal.SIGKILL

    @contextmanager
    def _worker(self, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        complaints = self._folder / "stderr"
        with (
            complaints.open("wb") as stderr,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "callboard.demo.worker", str(self._data), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, "PATH": path},
                start_new_session=True,
            ) as worker,
        ):
            try:
                yield worker
            except BaseException:
                worker.send_signal(signal.SIGINT)
                worker.wait()
                raise
        if worker.returncode not in (0, -signal.SIGKILL):
            self._screen.line(complaints.read_text(errors="replace"), fg="red")
            raise CallboardError(f"The demo's runtime exited with code {worker.returncode}.")

    def _watch(self, worker: subprocess.Popen[bytes]) -> Iterator[Event]:
        assert worker.stdout is not None
        for event in map(_EVENT.decode, worker.stdout):
            self._events.append(event)
            self._display.show(event)
            self._screen.flush()
            yield event

    def _narrate(self, text: str) -> None:
        self._screen.line(f"\n━━ {text}", fg="blue", bold=True)
        self._screen.flush()

    def _missed(self, killed: bool, logs: list[AgentRunLog], diff: str) -> list[str]:
        codes = {event.code for event in self._events if isinstance(event, Debug)}
        results = [
            each for each in self._events if isinstance(each, ToolResult) and not each.partial
        ]
        contents = [result.content for result in results] or [""]
        source = {name: (self._repo / name).read_text() for name in project.FILES}
        steps = {
            "the test failed at first": "FAILED" in contents[0],
            "the agent was steered": "steering" in codes,
            "it was nudged out of its loop": "doomLoop" in codes,
            "its process was killed": killed and logs[0].error_family == "processLost",
            "it was told of the unknown outcome": UNKNOWN_OUTCOME in contents,
            "the recovery delivered": logs[-1].wake_reason == "recovery" and logs[-1].delivered,
            "the test passed in the end": "cases pass" in contents[-1],
            "the line was appended exactly once": diff.count(ENTRY) == 1,
            "the source checkout stayed as it was": source == project.FILES,
        }
        return [step for step, happened in steps.items() if not happened]
