"""A cluster behind an HTTP server, which keeps the tokens and passes on what each may do."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Final, Self, TypeVar, cast

import anyio

from callboard.cluster.router import Router
from callboard.domain.errors import RuntimeClosed, Unconfirmed
from callboard.remote.errors import Unreachable
from callboard.remote.operations import OPERATIONS
from callboard.remote.tokens import Grant, Keyring, Tokens
from callboard.remote.transport import Dropped, Frames
from callboard.runtime import Runtime
from callboard.server.dispatcher import Dispatcher
from callboard.store.lock import DirectoryLock

T = TypeVar("T")

MOVE_WAIT_S: Final = 15.0


class Front:
    """Give it to `serve` or `Server.serving` in place of a runtime."""

    def __init__(self, router: Router, data: Path) -> None:
        self.data = data
        self.describe = router.describe
        self._router = router

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, data: Path) -> AsyncIterator[Self]:
        lock = DirectoryLock(data)
        try:
            await lock.acquire(0)
            async with Router.open(url) as router:
                await router.describe()
                yield cls(router, data)
        finally:
            lock.release()

    def dispatcher(self, keyring: Keyring) -> "_Relay":
        return _Relay(self._router, keyring)


class _Relay:
    def __init__(self, router: Router, keyring: Keyring) -> None:
        self.keyring = keyring
        self._router = router
        self._tokens = Dispatcher(cast(Runtime, None), keyring)  # They touch no runtime.

    async def call(self, grant: Grant, name: str, body: bytes, key: str | None = None) -> bytes:
        if OPERATIONS[name].handle is Tokens:
            return await self._tokens.call(grant, name, body, key)
        return await _through_a_move(name, partial(self._router.call, grant, name, body, key))

    async def stream(self, grant: Grant, name: str, body: bytes, cursor: str | None) -> Frames:
        opening = partial(self._router.stream, grant, name, body, cursor)
        return _until_it_moves(await _through_a_move(name, opening))


async def _through_a_move(name: str, attempt: Callable[[], Awaitable[T]]) -> T:
    deadline = anyio.current_time() + MOVE_WAIT_S
    while True:
        try:
            return await attempt()
        except (Dropped, Unreachable, RuntimeClosed) as error:
            if isinstance(error, Dropped):
                if OPERATIONS[name].manner not in ("reads", "waits"):
                    raise Unconfirmed(
                        f"The call may or may not have taken effect: {error}."
                    ) from None
                if OPERATIONS[name].manner == "waits":
                    deadline = anyio.current_time() + MOVE_WAIT_S
            if anyio.current_time() > deadline:
                raise RuntimeClosed(f"The cluster cannot take the call now: {error}") from None
        await anyio.sleep(0.1)


async def _until_it_moves(frames: Frames) -> Frames:
    try:
        async with aclosing(frames):
            async for frame in frames:
                yield frame
    except (Dropped, Unreachable) as error:
        raise RuntimeClosed(f"Resume the stream from its cursor: {error}") from None
