"""`connect`, and handles with the methods of the local ones, made from the operations."""

import math
import os
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import wraps
from typing import Any, Final, TypeVar

import msgspec
from msgspec.structs import asdict

from callboard.chat import Chat
from callboard.domain.agent import Agent
from callboard.domain.commands import parse_command
from callboard.domain.conversation import ConversationInfo
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.limits import check_name, plain_json
from callboard.domain.runlog import AgentRunLog
from callboard.domain.text import scrub
from callboard.feed import Feed
from callboard.harness.tool import as_tool
from callboard.remote.client import CURSOR, Batches, Client
from callboard.remote.http import HttpTransport
from callboard.remote.operations import LOCAL_ONLY, OPERATIONS, ChatRef, Operation, RunRef
from callboard.remote.tokens import Tokens, check_token
from callboard.remote.transport import Transport
from callboard.run import Answered, Run
from callboard.runtime import Runtime
from callboard.workspace import Workspace

H = TypeVar("H", bound=type)

_PROSE: Final = ("text", "note", "title", "description")


class _Handle:
    _client: Client
    _address: dict[str, str]

    def _encode(self, operation: Operation, given: Mapping[str, Any]) -> bytes:
        address = {} if operation.handle in (Runtime, Tokens) else self._address
        try:
            sendable = {name: _sendable(name, value) for name, value in given.items()}
            return msgspec.json.encode(address | sendable, enc_hook=_plain)
        except InvalidInput:
            raise
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InvalidInput(f"The arguments cannot be sent: {error}.") from error

    async def _call(self, operation: Operation, given: dict[str, Any]) -> Any:
        client, once = self._client, operation.manner == "once"
        if "key" in operation.parameters and given.get("key") is None:
            given["key"] = secrets.token_hex(16)
        if operation.method is Chat.send and given.get("commands", True):
            once = _ignores_its_key(given)
        value = await client.call(operation, self._encode(operation, given), once=once)
        if isinstance(value, ChatRef):
            return RemoteChat(client, value)
        if isinstance(value, RunRef):
            if value.answer is not None:
                return RemoteAnswer(value.answer)
            return RemoteRun(client, self._address["workspace"], value.id)
        return value

    def _feed(self, operation: Operation, given: dict[str, Any]) -> Feed[Any]:
        from_now = operation.handle is Chat and not (given.get("replay") or given.get("after"))
        address = self._encode(CURSOR, {}) if from_now else None
        return Feed(Batches(self._client, operation, self._encode(operation, given), address))


def _method(operation: Operation) -> Callable[..., Any]:
    def named(*args: Any, **kwargs: Any) -> dict[str, Any]:
        given = operation.signature.bind(None, *args, **kwargs).arguments
        del given["self"]
        return given

    async def call(self: _Handle, /, *args: Any, **kwargs: Any) -> Any:
        return await self._call(operation, named(*args, **kwargs))

    def feed(self: _Handle, /, *args: Any, **kwargs: Any) -> Any:
        return self._feed(operation, named(*args, **kwargs))

    return wraps(operation.method)(feed if operation.streams else call)


def _remote(kind: H) -> H:
    for operation in OPERATIONS.values():
        if issubclass(kind, operation.handle):
            setattr(kind, operation.method.__name__, _method(operation))
    return kind


@_remote
class RemoteRun(_Handle, Run):
    def __init__(self, client: Client, workspace: str, run_id: str) -> None:
        self._client = client
        self._address = {"workspace": workspace, "run": run_id}
        self.id = run_id


class RemoteAnswer(Answered):
    def __init__(self, log: AgentRunLog) -> None:
        self.id = ""
        self._log = log


@_remote
class RemoteChat(_Handle, Chat):
    def __init__(self, client: Client, ref: ChatRef) -> None:
        self._client = client
        self.id, self.workspace, self.name, self.agent = ref.id, ref.workspace, ref.name, ref.agent
        self._address = {
            "workspace": ref.workspace,
            "conversation": ref.name,
            "conversation_id": ref.id,
            "to": ref.agent,
        }


@_remote
class RemoteWorkspace(_Handle, Workspace):
    def __init__(self, client: Client, name: str) -> None:
        check_name("workspace's name", name)
        self._client = client
        self._address = {"workspace": name}
        self.name = name


@_remote
class RemoteTokens(_Handle, Tokens):
    def __init__(self, client: Client) -> None:
        self._client = client


@_remote
class RemoteRuntime(RemoteWorkspace, Runtime):
    """It is also the token's workspace, which for an owner is `default`."""

    def workspace(self, name: str) -> RemoteWorkspace:
        return RemoteWorkspace(self._client, name)

    @property
    def tokens(self) -> RemoteTokens:
        return RemoteTokens(self._client)


async def _only_local(*_args: object, **_kwargs: object) -> None:
    raise InvalidInput("A subscriber is code, and runs in the server. Follow `published` instead.")


for _each in LOCAL_ONLY:
    setattr(RemoteRuntime, _each.__name__, _only_local)


@asynccontextmanager
async def connect(
    url: str | Transport,
    *,
    token: str | None = None,
    wait: float | bool = False,
    patience_s: float = 90,
) -> AsyncIterator[RemoteRuntime]:
    """Reach a server's runtime, or a cluster. A server's token is by default `CALLBOARD_TOKEN`.

    `wait` is how many seconds to wait for the server to come up, or True for no limit. Later, each
    call and stream waits `patience_s` for a server that has gone to come back.
    """
    if isinstance(url, str) and url.strip().lower().startswith(("nats://", "tls://")):
        from callboard.cluster.router import NatsTransport, Router

        if token is not None:
            raise InvalidInput("A cluster takes no token. Its credentials are in its URL.")
        async with (
            Router.open(url) as router,
            connect(NatsTransport(router), wait=wait, patience_s=patience_s) as runtime,
        ):
            yield runtime
        return
    if isinstance(url, str):
        if not (token := token or os.environ.get("CALLBOARD_TOKEN")):
            raise InvalidInput("Give connect a token, or set CALLBOARD_TOKEN.")
        url = HttpTransport(url, check_token(token))
    async with aclosing(Client(url, math.inf if wait is True else wait)) as client:
        grant = await RemoteTokens(client).whoami()
        client.patience_s = patience_s
        yield RemoteRuntime(client, grant.workspace)


async def info_if_there(workspace: RemoteWorkspace, name: str) -> ConversationInfo | None:
    """Unlike `conversation`, it never creates one."""
    with suppress(NotFound):
        info: ConversationInfo = await workspace._call(
            OPERATIONS["chat/info"], {"conversation": name}
        )
        return info
    return None


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"a {type(value).__name__} is not JSON data")


def _named(agent: Agent) -> dict[str, Any]:
    """Code goes by its name, which the server looks up among what it has registered."""
    fields = asdict(agent)
    if fields.pop("output") is not None:
        raise InvalidInput("An output type is code. Declare this agent at Runtime.open.")
    for name in ("model", "fallback_model"):
        fields[name] = getattr(fields[name], "name", fields[name])
    fields["tools"] = [t if isinstance(t, str) else as_tool(t).spec.name for t in agent.tools]
    return fields


def _sendable(name: str, value: Any) -> Any:
    """Mend what the runtime would mend, and refuse what JSON would change unseen, such as NaN."""
    if isinstance(value, Agent):
        return _named(value)
    if isinstance(value, str) and name in _PROSE:
        return scrub(value)
    if isinstance(value, float) or name in ("metadata", "input"):
        return plain_json(dict(value) if isinstance(value, Mapping) else value)
    return value


def _ignores_its_key(given: Mapping[str, Any]) -> bool:
    """These commands store no message, so nothing tells that they were sent before."""
    text = given["text"]
    command = parse_command(text, ()) if isinstance(text, str) else None
    return command is not None and command.name in ("todo", "compact")
