"""Each call to the shard of its workspace, and a runtime-wide one to all shards."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterable
from contextlib import aclosing, asynccontextmanager
from typing import Any, Final, Self

import anyio
import msgspec
from msgspec import Struct

from callboard.cluster.address import Address
from callboard.cluster.line import Line
from callboard.cluster.remote_shard import RemoteShard
from callboard.cluster.wire import Call, Reply
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import check_name
from callboard.remote.operations import OPERATIONS
from callboard.remote.tokens import OWNER, Grant, Tokens
from callboard.remote.transport import Frame, Frames
from callboard.runtime import Runtime


class _Aim(Struct):
    workspace: str | None = None


class _After(Struct):
    after: int = 0


def _tree(trees: list[Any]) -> Any:
    children = [tree | {"name": f"shard-{number}"} for number, tree in enumerate(trees)]
    return trees[0] | {"name": "cluster", "mailbox": 0, "restarts": 0, "children": children}


_MERGES: Final[dict[str, Callable[[list[Any]], Any]]] = {
    "runtime/describe": lambda lines: " | ".join(dict.fromkeys(lines)),
    "runtime/idle": lambda helds: [each for held in helds for each in held],
    "runtime/tree": _tree,
    "runtime/workspaces": lambda names: sorted({name for some in names for name in some}),
}


class Router:
    """It has the methods of a `Dispatcher`. The owner of the shard judges the `grant`."""

    def __init__(self, line: Line, only: str | None) -> None:
        self._line = line
        self._only = only
        self._shards: dict[int, RemoteShard] = {}

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator[Self]:
        address = Address(url)
        async with Line.open(address) as line:
            yield cls(line, address.options.get("shard"))

    async def describe(self) -> str:
        cluster = await self._line.cluster()
        return f"cluster: {cluster.name}; shards: {cluster.plan.shards}"

    async def call(self, grant: Grant, name: str, body: bytes, key: str | None = None) -> bytes:
        call, results = Call(name, grant, key), {}

        async def ask(number: int) -> None:
            async for reply in self._shard(number).replies(call, body):
                results[number] = reply.data

        numbers = await self._aim(grant, name, body)
        if len(numbers) == 1:
            await ask(numbers[0])
            return results[numbers[0]]
        await _each(ask, numbers)
        return msgspec.json.encode(
            _MERGES[name]([msgspec.json.decode(results[n]) for n in numbers])
        )

    async def stream(self, grant: Grant, name: str, body: bytes, cursor: str | None) -> Frames:
        """Raises at once what is wrong with the call."""
        numbers = await self._aim(grant, name, body)
        if len(numbers) == 1:
            replies = self._shard(numbers[0]).replies(Call(name, grant, None, cursor), body)
            await anext(replies)
            return _frames(replies)
        if cursor is None and _decoded(body, _After).after:
            raise InvalidInput(
                "In a cluster each shard numbers its own events. To go on after a number, follow "
                "each shard by itself, with ?shard=N in the URL."
            )
        cursors = cursor.split(".") if cursor else ["0"] * len(numbers)
        if len(cursors) != len(numbers):
            raise InvalidInput(f"{cursor!r:.40} is no cursor of this cluster's events.")
        return self._merged(grant, name, body, cursors)

    async def _merged(self, grant: Grant, name: str, body: bytes, cursors: list[str]) -> Frames:
        """Its cursor is those of all shards. The waits that lose a race start again from theirs."""
        arrived: list[tuple[int, Frame]] = []

        async def first_frame(number: int) -> None:
            replies = self._shard(number).replies(Call(name, grant, None, cursors[number]), body)
            async with aclosing(_frames(replies)) as frames:
                arrived.append((number, await anext(frames)))
                race.deadline = min(race.deadline, anyio.current_time() + 0.05)
                async for frame in frames:  # Until it is cancelled, which tells the owner.
                    arrived.append((number, frame))

        while True:
            with anyio.CancelScope() as race:
                await _each(first_frame, range(len(cursors)))
            for number, frame in arrived:
                cursors[number] = frame.cursor
                yield Frame(".".join(cursors), frame.items)
            arrived.clear()

    async def _aim(self, grant: Grant, name: str, body: bytes) -> list[int]:
        plan = (await self._line.cluster()).plan
        if OPERATIONS[name].handle is not Runtime:
            workspace = _decoded(body, _Aim).workspace
            if workspace is not None and grant.role == "owner":
                check_name("workspace's name", workspace)
                return [plan.shard_of(workspace)]
        elif grant.role == "owner":
            if self._only is None:
                return list(range(plan.shards))
            if not re.fullmatch("[0-9]{1,4}", self._only) or int(self._only) >= plan.shards:
                raise InvalidInput(f"The URL's shard is a number from 0 to {plan.shards - 1}.")
            return [int(self._only)]
        return [plan.shard_of(grant.workspace)]

    def _shard(self, number: int) -> RemoteShard:
        if number not in self._shards:
            self._shards[number] = RemoteShard(self._line, number)
        return self._shards[number]


class NatsTransport:
    """Whoever NATS lets in is an owner."""

    def __init__(self, router: Router) -> None:
        self._router = router

    async def call(self, operation: str, arguments: bytes) -> bytes:
        if OPERATIONS[operation].handle is not Tokens:
            return await self._router.call(OWNER, operation, arguments)
        if operation != "tokens/whoami":
            raise InvalidInput("Tokens belong to a server. Ask one that `serve --nats` runs.")
        await self._router.describe()
        return msgspec.json.encode(OWNER)

    async def stream(self, operation: str, arguments: bytes, cursor: str | None) -> Frames:
        async with aclosing(
            await self._router.stream(OWNER, operation, arguments, cursor)
        ) as frames:
            async for frame in frames:
                yield frame

    async def aclose(self) -> None:
        """The router's own block closes the connection."""


async def _frames(replies: AsyncGenerator[Reply, None]) -> Frames:
    async with aclosing(replies):
        async for reply in replies:
            if reply.kind == "frame":
                yield Frame(reply.cursor, reply.data)


async def _each(
    function: Callable[[int], Coroutine[Any, Any, None]], numbers: Iterable[int]
) -> None:
    try:
        async with anyio.create_task_group() as tasks:
            for number in numbers:
                tasks.start_soon(function, number)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


def _decoded(body: bytes, kind: type[Any]) -> Any:
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(error) from None
