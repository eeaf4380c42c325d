"""A running tree of actors: one pump, one timer task, and a task for each actor that awaits."""

import logging
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from typing import Any, Final, TypeVar, TypeVarTuple

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint, current_token

from callboard.supervision.cell import Cell
from callboard.supervision.errors import ActorError
from callboard.supervision.executor import Executor, ThreadExecutor
from callboard.supervision.mailbox import Ref
from callboard.supervision.messages import DeadLetter, Snapshot
from callboard.supervision.parking import Parking
from callboard.supervision.policy import Child
from callboard.supervision.promise import Promise
from callboard.supervision.source import Source
from callboard.supervision.tasks import Body, Start, open_tasks
from callboard.supervision.timers import Timer, Timers

M = TypeVar("M")
A = TypeVarTuple("A")

# The pump lets other tasks run after this many steps, or this many actors' full turns of mail.
STEPS_PER_TURN: Final = 512
FULL_TURNS_PER_TURN: Final = 32
DEAD_LETTERS_KEPT: Final = 100

logger = logging.getLogger("callboard.supervision")


def log_crash(path: str, error: BaseException) -> None:
    logger.error("%s crashed", path, exc_info=error)


class System:
    """Runs one tree. Make it inside the event loop, then enter `running`.

    Handlers and tasks see the context variables of the code that made the system, never a
    sender's. `intercept` is called before every message; an exception from it crashes the receiver.
    """

    def __init__(
        self,
        *,
        source: Source | None = None,
        executor: Executor | None = None,
        intercept: Callable[[Ref[Any], object], None] | None = None,
        on_crash: Callable[[str, BaseException], None] = log_crash,
    ) -> None:
        token = current_token()
        loop: Any = token.native_token
        self._call_from_thread = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon
        self.clock: Callable[[], float] = token.backend_class.current_time
        self.source = source or Source()
        self.executor = executor or ThreadExecutor(self.post)
        self.intercept = intercept
        self.on_crash = on_crash
        self.context = copy_context()
        self.dead_letters: deque[DeadLetter] = deque(maxlen=DEAD_LETTERS_KEPT)
        self.ready: Promise[None] = Promise()
        self.inline_asks = 0
        self.full_turns = 0
        self._fatal: BaseException | None = None
        self._root: Cell[Any]
        self._tasks: TaskGroup
        self._start_task: Start
        self._steps: deque[Callable[[], object]] = deque()
        self._pump_asleep = Parking()
        self._timers = Timers()
        self._alarm = anyio.CancelScope()
        self._alarm_at = math.inf

    @asynccontextmanager
    async def running(self, root: Child[M]) -> AsyncIterator[Ref[M]]:
        """Start the tree, and stop it in order at the end of the block, even if that is cancelled.

        The root is never restarted. If it fails to start, that raises here; if it crashes later,
        the block goes on and `ended` is rejected. A `KeyboardInterrupt` or `SystemExit` inside an
        actor ends the tree at once, without its hooks, and is raised here.
        """
        self._root = Cell(self, root, None)
        self.ended: Promise[None] = Promise()
        self._root.gone().on_settled(self._root_gone)
        failure: BaseException | None = None
        async with anyio.create_task_group() as outer:
            outer.start_soon(self._serve, outer.cancel_scope)
            try:
                await self.ready
                yield self._root
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:  # noqa: BLE001 - raised below, without a group around it
                failure = error
            finally:
                with anyio.CancelScope(shield=True):
                    await self._root.stop()
        if self._fatal is not None:
            raise self._fatal
        if failure is not None:
            raise failure

    @property
    def aborted(self) -> bool:
        """Whether the pump has gone, so that the tree can no longer move."""
        return self._tasks.cancel_scope.cancel_called

    def snapshot(self) -> Snapshot:
        return self._root.snapshot()

    @property
    def pending_timers(self) -> int:
        return self._timers.pending

    def post(self, callback: Callable[[], object]) -> None:
        """From any thread, have the event loop call `callback`. Dropped once the loop has ended."""
        with suppress(RuntimeError):
            self._call_from_thread(callback)

    def defer(self, step: Callable[[], object]) -> None:
        """Have the pump call `step`, which must not raise, after what it already has to do."""
        self._steps.append(step)
        if self._pump_asleep:
            self._pump_asleep.wake_all()

    def call_later(self, delay_s: float, callback: Callable[[*A], object], *arguments: *A) -> Timer:
        """Like `defer`, after a delay."""
        if math.isnan(deadline := self.clock() + delay_s):
            raise ValueError("a delay must not be NaN")
        if deadline < self._alarm_at:
            self._alarm.deadline = self._alarm_at = deadline
        return self._timers.add(deadline, callback, arguments)

    def dead_letter(self, path: str, message: object) -> None:
        self.dead_letters.append(DeadLetter(path, message))
        logger.debug("dead letter for %s: %s", path, type(message).__name__)

    def start_task(self, body: Body, work: object, scope: anyio.CancelScope) -> None:
        self._start_task(body, work, scope, self.context.copy())

    def interrupt(self, error: BaseException) -> None:
        """End the tree at once, and have `running` raise the error."""
        self._fatal = self._fatal or error
        self._tasks.cancel_scope.cancel()

    def _root_gone(self, _: object) -> None:
        reason = self._root.reason
        self.ready.reject(reason or ActorError("the root stopped while it was starting"))
        if reason is None:
            self.ended.resolve(None)
        else:
            self.ended.reject(reason)

    async def _serve(self, host: anyio.CancelScope) -> None:
        try:
            # The shield lets the tree stop in order when the code around it is cancelled.
            with anyio.CancelScope(shield=True):
                async with (
                    anyio.create_task_group() as self._tasks,
                    open_tasks() as self._start_task,
                ):
                    self._steps.appendleft(self._root.start)
                    self._tasks.start_soon(self._pump)
                    self._tasks.start_soon(self._ring)
                    await self._root.gone()
                    self._tasks.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            # Such as a KeyboardInterrupt that landed in a handler. The host gets it unwrapped.
            self._fatal = group.exceptions[0] if len(group.exceptions) == 1 else group
        finally:
            if self._fatal is not None:
                host.cancel()
            if self._root.state != "dead":
                self._root.abort(ActorError("the event loop interrupted the system"))
            self.executor.close()

    async def _pump(self) -> None:
        while True:
            self.context.run(self._take_steps)
            if self._steps:
                await checkpoint()
            else:
                await self._pump_asleep.park()

    def _take_steps(self) -> None:
        steps = self._steps
        self.full_turns = 0
        for _ in range(STEPS_PER_TURN):
            if not steps or self.full_turns >= FULL_TURNS_PER_TURN:
                return
            steps.popleft()()

    async def _ring(self) -> None:
        while True:
            self._alarm_at = self._timers.next_deadline()
            with anyio.CancelScope(deadline=self._alarm_at) as self._alarm:
                await anyio.sleep_forever()
            self._alarm_at = -math.inf
            self.context.run(self._timers.fire, self.clock())
