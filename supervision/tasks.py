"""Starting the tasks of actors.

Every run holds a task, so this uses each event loop's own: one from an anyio task group comes with
a handle, an event and a second cancel scope, which double its memory and the time to start it.
"""

import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import Context
from typing import Any, Final

from anyio import CancelScope
from sniffio import current_async_library

from callboard.supervision.parking import Parking

# It does all its work inside the scope that it is given, and raises nothing.
Body = Callable[[Any, CancelScope], Coroutine[Any, Any, None]]
Start = Callable[[Body, Any, CancelScope, Context], None]

NAME: Final = "callboard actor"


def open_tasks() -> AbstractAsyncContextManager[Start]:
    """Cancel the block to end it. That cancels its tasks, and it waits for them."""
    return _on_trio() if current_async_library() == "trio" else _on_asyncio()


@asynccontextmanager
async def _on_trio() -> AsyncIterator[Start]:
    def start(body: Body, work: Any, scope: CancelScope, context: Context) -> None:
        context.run(nursery.start_soon, body, work, scope, name=NAME)

    async with sys.modules["trio"].open_nursery() as nursery:
        yield start


@asynccontextmanager
async def _on_asyncio() -> AsyncIterator[Start]:
    asyncio = sys.modules["asyncio"]
    loop, callbacks_context = asyncio.get_running_loop(), Context()
    scopes: dict[Any, CancelScope] = {}
    closing = Parking()
    is_open = True

    def start(body: Body, work: Any, scope: CancelScope, context: Context) -> None:
        if not is_open:
            scope.cancel()
        # Not `create_task`: an eager task factory would run it inside the handler that starts it.
        task = asyncio.Task(body(work, scope), loop=loop, name=NAME, context=context)
        scopes[task] = scope
        task.add_done_callback(ended, context=callbacks_context)

    def ended(task: Any) -> None:
        del scopes[task]
        if not scopes:
            closing.wake_all()

    try:
        yield start
    finally:
        is_open = False
        for scope in scopes.values():
            scope.cancel()
        with CancelScope(shield=True):
            while scopes:
                await closing.park()
