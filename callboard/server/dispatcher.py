"""From an operation's name and JSON to a call on the runtime. It knows no transport."""

import re
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, Final, Protocol

import msgspec
from msgspec.structs import asdict

from callboard.chat import Chat
from callboard.domain.agent import Agent, StoredAgent
from callboard.domain.approval import Approval
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import plain_json
from callboard.harness.schema import flatten
from callboard.remote.errors import Forbidden
from callboard.remote.operations import OPERATIONS, ChatRef, Operation, RunRef
from callboard.remote.tokens import Grant, Keyring, Tokens
from callboard.remote.transport import Frame, Frames
from callboard.run import Answered, Run
from callboard.runtime import Runtime
from callboard.server import rights
from callboard.store.feeds import Page
from callboard.workspace import Workspace

_encode: Final = msgspec.json.Encoder(enc_hook=flatten).encode


async def answer_later(_approval: Approval) -> None:
    """An approver that leaves each question pending, for a client to answer."""


class Dispatching(Protocol):
    """A `Dispatcher`, or the way to those of a cluster."""

    keyring: Keyring

    async def call(self, grant: Grant, name: str, body: bytes, key: str | None = None) -> bytes: ...

    async def stream(self, grant: Grant, name: str, body: bytes, cursor: str | None) -> Frames: ...


class Elsewhere(Protocol):
    """Runtimes in other processes. `data` is where the server keeps its tokens."""

    data: Path

    def dispatcher(self, keyring: Keyring) -> Dispatching: ...


def data_of(runtime: Runtime | Elsewhere) -> Path:
    return runtime._stage.site.data_dir if isinstance(runtime, Runtime) else runtime.data


class Dispatcher:
    def __init__(self, runtime: Runtime, keyring: Keyring) -> None:
        self._runtime = runtime
        self.keyring = keyring

    async def call(self, grant: Grant, name: str, body: bytes, key: str | None = None) -> bytes:
        """`key` is an idempotency key that came beside the arguments."""
        operation = OPERATIONS[name]
        handle, arguments = await self._admit(grant, operation, body, key)
        value = await getattr(handle, operation.method.__name__)(**arguments)
        if isinstance(value, Chat):
            value = ChatRef(value.id, value.workspace, value.name, value.agent)
        elif isinstance(value, Run):
            value = RunRef(value.id, await value.log() if isinstance(value, Answered) else None)
        return _encode(value if grant.role == "owner" else rights.shown(value))

    async def stream(self, grant: Grant, name: str, body: bytes, cursor: str | None) -> Frames:
        """Raises at once what is wrong with the call. `cursor` outranks the `after` argument."""
        operation = OPERATIONS[name]
        handle, arguments = await self._admit(grant, operation, body)
        if isinstance(handle, Chat):
            cursor = cursor or arguments["after"]
            start = None if cursor or arguments["replay"] else await handle.cursor()
            arguments["after"] = cursor or start
            return _frames(operation.method(handle, **arguments).batches, start)
        if cursor is not None:
            if not re.fullmatch("[0-9]{1,15}", cursor):
                raise InvalidInput(f"This stream's cursor is a number, not {cursor!r:.40}.")
            arguments["after"] = int(cursor)
        batches = operation.method(handle, **arguments).batches
        if operation.handle is Runtime and grant.role != "owner":
            batches = _of_workspace(batches, grant.workspace)
        return _frames(batches, None)

    async def _admit(
        self, grant: Grant, operation: Operation, body: bytes, key: str | None = None
    ) -> tuple[Any, dict[str, Any]]:
        rights.require(grant, operation.role, operation.name)
        try:
            given = operation.decode_arguments(body or b"{}")
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            cause = error.__cause__
            raise (cause if isinstance(cause, InvalidInput) else InvalidInput(error)) from None
        arguments = {name: _local(getattr(given, name)) for name in operation.parameters}
        if key is not None and "key" in arguments:
            if arguments["key"] not in (None, key):
                raise InvalidInput("The Idempotency-Key header and the key argument differ.")
            arguments["key"] = key
        handle = await self._handle(grant, operation.handle, given)
        if grant.role != "owner":
            rights.narrow(grant, operation.name, handle, arguments)
        return handle, arguments

    async def _handle(self, grant: Grant, kind: type, given: Any) -> Any:
        if kind is Runtime:
            return self._runtime
        if kind is Tokens:
            return Tokens(self.keyring, grant)
        name = grant.workspace if given.workspace is None else given.workspace
        if name != grant.workspace and grant.role != "owner":
            raise Forbidden(f"This token reaches only the workspace {grant.workspace!r}.")
        workspace = self._runtime.workspace(name)
        if kind is Workspace:
            return workspace
        if kind is Run:
            return await workspace.run(given.run)
        # With the id, a handle on a deleted conversation never reaches a new one of that name.
        shelf = workspace._catalog.named(given.conversation)
        if shelf is None or given.conversation_id not in (None, shelf.id):
            raise NotFound(f"The conversation {given.conversation!r:.80} is deleted or never was.")
        return Chat(workspace._link, shelf, given.conversation, given.to or shelf.info().agent)


def _local(value: object) -> object:
    if not isinstance(value, StoredAgent):
        return value
    try:
        plain_json(msgspec.to_builtins(value))
    except ValueError as error:
        raise InvalidInput(f"The agent cannot be stored: {error}.") from None
    return Agent(**asdict(value))


async def _frames(batches: AsyncIterator[Sequence[Any]], start: str | None) -> Frames:
    if start is not None:  # So that a reader who has heard nothing yet can resume too.
        yield Frame(start, b"[]")
    async for batch in batches:
        yield Frame(batch.cursor if isinstance(batch, Page) else str(batch[-1].seq), _encode(batch))


async def _of_workspace(
    batches: AsyncIterator[Sequence[Any]], workspace: str
) -> AsyncIterator[Sequence[Any]]:
    async for batch in batches:
        if own := [event for event in batch if event.workspace == workspace]:
            yield own
