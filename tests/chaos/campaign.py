"""Rounds of kills. Each process is a fork of this one, so a kill costs no imports."""

import os
import signal
import time
import traceback
from collections import Counter
from contextlib import suppress
from random import Random

import anyio

from callboard import StoreError, maintenance
from callboard.domain import goal
from callboard.domain.dispatch import UNKNOWN_OUTCOME
from callboard.domain.events import ToolResult
from callboard.testing import cast
from callboard.testing import observations as seen
from callboard.testing.invariants import ALL, Violation, judge_directory
from tests.chaos.life import Life

BACKENDS = ("trio", "asyncio")
LONGEST_LIFE_S = 0.3
OPENING_S = 0.04
LAST_LIFE_LIMIT_S = 30


def warm_up(folder):
    """Import here what the runtime imports on first use. It leaves no thread behind."""
    for backend in BACKENDS:
        (place := folder / f"warm-{backend}").mkdir()

        async def briefly(place=place):
            (record := place / "record").touch()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(Life(place, [], 0).live, False)
                while (
                    sum(type(each) is seen.Waited for each in seen.decode(record.read_bytes())) < 10
                ):
                    await anyio.sleep(0.1)
                tasks.cancel_scope.cancel()

        anyio.run(briefly, backend=backend)


class Round:
    """One data directory, killed a few times and then left to finish.

    The seed fixes the choices, but not the timing, so a failure is read from its folder.
    """

    def __init__(self, folder, seed):
        self.folder = folder
        self.random = Random(seed)
        self.tally = Counter()
        folder.mkdir()
        (folder / "record").touch()
        (folder / "effects").touch()

    def play(self, kills):
        """Return the violations."""
        for _ in range(kills):
            child = self._fork(last=False)
            early = self.random.random() < 0.2
            time.sleep(self.random.uniform(0, OPENING_S if early else LONGEST_LIFE_S))
            os.kill(child, signal.SIGKILL)
            if found := self._ended(child, -signal.SIGKILL) or self._verify():
                return found
            self.tally["kills"] += 1
        if found := self._ended(self._fork(last=True), 0) or self._verify():
            return found
        invariants = [*ALL, cast.wiping_needs_approval, self.files_show_each_effect_once]
        return judge_directory(self.folder / "data", self._record(), invariants)

    def files_show_each_effect_once(self, evidence):
        """Never twice, and once for each call that the model is told has succeeded."""
        effects = Counter((self.folder / "effects").read_text().split())
        yield from (f"{call} took effect {n} times." for call, n in effects.items() if n > 1)
        results = [
            ((conversation_id, thread_id, entry.id), entry)
            for conversation_id, conversation in evidence.conversations.items()
            for thread_id, thread in conversation.threads.items()
            for entry in thread
            if isinstance(entry, ToolResult)
        ]
        # Counted, because the model uses its ids again in each segment of a goal.
        succeeded, happened = Counter(call for call, r in results if not r.is_error), Counter()
        for start in evidence.all(seen.ToolStarted):
            if start.effects and (run := evidence.runs.get(start.run_id)):
                happened[run.conversation_id, run.thread_id, start.id] += effects[start.call_id]
        for call, count in happened.items():
            if count < succeeded[call]:
                yield f"{call[2]} is said to have succeeded, and took no effect."
        logs = [run.log for run in evidence.runs.values()]
        self.tally += {
            "messages acknowledged": len({each.ticket for each in evidence.all(seen.Sent)}),
            "runs": len(logs),
            "runs that a kill ended": sum(log.liveness == "dead" for log in logs),
            "subagent runs": sum(log.spawned_by_run_id is not None for log in logs),
            "approvals": len({each.approval_id for each in evidence.all(seen.Asked)}),
            "effects": len(effects),
            "unknown outcomes": sum(r.content == UNKNOWN_OUTCOME for _, r in results),
        }

    def _fork(self, last):
        backend = self.random.choice(BACKENDS)
        self.tally[f"processes on {backend}"] += 1
        life = Life(self.folder, self._record(), self.random.random())
        if child := os.fork():
            return child
        try:
            # This ends a hang, and a process whose campaign was interrupted.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(LAST_LIFE_LIMIT_S)
            goal.FIRST_BACKOFF_S = 0.01  # Kills can fail a segment, and 30 s is long to wait.
            anyio.run(life.live, last, backend=backend)
            os._exit(0)
        except BaseException:  # noqa: BLE001 - the parent reports it
            (self.folder / "error").write_text(traceback.format_exc())
        finally:
            os._exit(1)

    def _ended(self, child, expected):
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code == -signal.SIGALRM:
            return [Violation("everything_ends", f"Still busy after {LAST_LIFE_LIMIT_S} s.")]
        with suppress(FileNotFoundError):
            return [Violation("nothing_raises", (self.folder / "error").read_text())]
        return [] if code == expected else [Violation("nothing_raises", f"It exited with {code}.")]

    def _verify(self):
        try:
            flaws = maintenance.verify(self.folder / "data").flaws
        except StoreError as error:
            # Killed before it had made a store, it owes nothing.
            owes = any(not isinstance(each, seen.Opened) for each in self._record())
            flaws = [error] if owes else []
        return [Violation("the_store_is_whole", str(flaw)) for flaw in flaws]

    def _record(self):
        """A line that a kill cut short is taken off, so that the next process can append."""
        path = self.folder / "record"
        lines = path.read_bytes()
        os.truncate(path, lines.rfind(b"\n") + 1)
        return seen.decode(lines)
