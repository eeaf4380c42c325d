"""Suspending a task until something wakes it.

Every commit and every streamed delta wakes a task, so this uses each event loop's own primitive:
an `anyio.Event` takes three times as long, and as much memory as two idle actors.
"""

import sys
from collections.abc import Awaitable
from typing import Any

from msgspec import Struct
from sniffio import current_async_library


class Parking(dict[Any, None]):
    """The tasks that wait for one thing, in the order of their arrival. Cancelling removes one."""

    __slots__ = ()

    def park(self) -> Awaitable[object]:
        if current_async_library() != "trio":
            return self._park_on_asyncio()
        lowlevel = sys.modules["trio"].lowlevel
        task = lowlevel.current_task()
        self[task] = None
        parked: Awaitable[object] = lowlevel.wait_task_rescheduled(_Abort(self, task))
        return parked

    async def _park_on_asyncio(self) -> None:
        future = sys.modules["asyncio"].get_running_loop().create_future()
        self[future] = None
        try:
            await future
        except BaseException:
            if future in self:
                self.leave(future)
            raise

    def leave(self, waiter: object) -> None:
        """The waiter has been cancelled."""
        del self[waiter]

    def wake_all(self) -> None:
        for waiter in self:
            if not hasattr(waiter, "set_result"):
                sys.modules["trio"].lowlevel.reschedule(waiter)
            elif not waiter.done():
                waiter.set_result(None)
        self.clear()


class _Abort(Struct):
    """What trio calls to cancel a parked task."""

    parking: Parking
    task: object

    def __call__(self, _: object) -> object:
        self.parking.leave(self.task)
        return sys.modules["trio"].lowlevel.Abort.SUCCEEDED
