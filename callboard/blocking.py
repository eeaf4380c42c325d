"""The runtime for threaded code: the same methods, without `await`.

Every method blocks. `method.future(...)` starts the same call and returns a pykka future.
"""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import pykka

from callboard.actors.office import CAUSE
from callboard.chat import Chat as AsyncChat
from callboard.feed import Feed
from callboard.portal import Portal
from callboard.relay import Items
from callboard.run import Answered
from callboard.run import Run as AsyncRun
from callboard.runtime import Runtime as AsyncRuntime
from callboard.workspace import Workspace as AsyncWorkspace

if TYPE_CHECKING:
    from callboard.remote.blocking import Runtime as RemoteRuntime

P = ParamSpec("P")
T = TypeVar("T")


class _Twin:
    """Stands for an async handle. Plain attributes, such as `id` and `name`, are that handle's."""

    def __init__(self, portal: Portal[Any], handle: Any) -> None:
        self._portal = portal
        self._handle = handle

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._handle, name)

    def __repr__(self) -> str:
        return repr(self._handle)


class Method(Generic[P, T]):
    """A method of a blocking handle."""

    def __init__(self, portal: Portal[Any], function: Callable[..., Any]) -> None:
        self._portal = portal
        self._function = function
        self.__doc__ = function.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.future(*args, **kwargs).get()

    def future(self, *args: P.args, **kwargs: P.kwargs) -> pykka.Future[T]:
        cause = CAUSE.get()

        async def call() -> Any:
            CAUSE.set(cause)
            value = self._function(*args, **kwargs)
            return _twin(self._portal, await value if isinstance(value, Awaitable) else value)

        return self._portal.submit(call)


class _Blocking(Generic[P, T]):
    """Declares a method, with the parameters of the async one and the result `T`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, twin: _Twin, owner: type) -> Method[P, T]:
        if twin is None:
            return self
        return Method(twin._portal, getattr(twin._handle, self._name))


@overload
def _like(method: Callable[Concatenate[Any, P], Feed[T]]) -> _Blocking[P, Iterator[T]]: ...
@overload
def _like(method: Callable[Concatenate[Any, P], Awaitable[AsyncRun]]) -> "_Blocking[P, Run]": ...
@overload
def _like(method: Callable[Concatenate[Any, P], Awaitable[AsyncChat]]) -> "_Blocking[P, Chat]": ...
@overload
def _like(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> _Blocking[P, T]: ...
@overload
def _like(method: Callable[Concatenate[Any, P], AsyncWorkspace]) -> "_Blocking[P, Workspace]": ...
def _like(method: Callable[..., Any]) -> _Blocking[..., Any]:
    return _Blocking()


class Run(_Twin):
    events = _like(AsyncRun.events)
    log = _like(AsyncRun.log)
    pause = _like(AsyncRun.pause)
    resume = _like(AsyncRun.resume)
    retry = _like(AsyncRun.retry)
    stop = _like(AsyncRun.stop)
    tree = _like(AsyncRun.tree)
    transcript = _like(AsyncRun.transcript)
    wait = _like(AsyncRun.wait)


class Chat(_Twin):
    control_goal = _like(AsyncChat.control_goal)
    cursor = _like(AsyncChat.cursor)
    delete = _like(AsyncChat.delete)
    explain = _like(AsyncChat.explain)
    goal = _like(AsyncChat.goal)
    held = _like(AsyncChat.held)
    hand_back = _like(AsyncChat.hand_back)
    prompt = _like(AsyncChat.prompt)
    set_mode = _like(AsyncChat.set_mode)
    set_rules = _like(AsyncChat.set_rules)
    take_over = _like(AsyncChat.take_over)
    events = _like(AsyncChat.events)
    idle = _like(AsyncChat.idle)
    info = _like(AsyncChat.info)
    messages = _like(AsyncChat.messages)
    runs = _like(AsyncChat.runs)
    send = _like(AsyncChat.send)
    stop = _like(AsyncChat.stop)


class Workspace(_Twin):
    agents = _like(AsyncWorkspace.agents)
    approvals = _like(AsyncWorkspace.approvals)
    approve = _like(AsyncWorkspace.approve)
    set_rules = _like(AsyncWorkspace.set_rules)
    budget = _like(AsyncWorkspace.budget)
    conversation = _like(AsyncWorkspace.conversation)
    conversations = _like(AsyncWorkspace.conversations)
    delete = _like(AsyncWorkspace.delete)
    put_agent = _like(AsyncWorkspace.put_agent)
    remove_agent = _like(AsyncWorkspace.remove_agent)
    run = _like(AsyncWorkspace.run)
    runs = _like(AsyncWorkspace.runs)
    approve_orchestration = _like(AsyncWorkspace.approve_orchestration)
    approve_plan = _like(AsyncWorkspace.approve_plan)
    assign_ticket = _like(AsyncWorkspace.assign_ticket)
    budget_policies = _like(AsyncWorkspace.budget_policies)
    budgets = _like(AsyncWorkspace.budgets)
    cancel_follow_up = _like(AsyncWorkspace.cancel_follow_up)
    cancel_pipeline_run = _like(AsyncWorkspace.cancel_pipeline_run)
    cancel_ticket = _like(AsyncWorkspace.cancel_ticket)
    check = _like(AsyncWorkspace.check)
    checks = _like(AsyncWorkspace.checks)
    create_ticket = _like(AsyncWorkspace.create_ticket)
    dead_letters = _like(AsyncWorkspace.dead_letters)
    delete_pipeline_run = _like(AsyncWorkspace.delete_pipeline_run)
    delete_ticket = _like(AsyncWorkspace.delete_ticket)
    discard_dead_letter = _like(AsyncWorkspace.discard_dead_letter)
    follow_up = _like(AsyncWorkspace.follow_up)
    follow_ups = _like(AsyncWorkspace.follow_ups)
    orchestration = _like(AsyncWorkspace.orchestration)
    orchestrations = _like(AsyncWorkspace.orchestrations)
    pipeline_run = _like(AsyncWorkspace.pipeline_run)
    pipeline_runs = _like(AsyncWorkspace.pipeline_runs)
    pipelines = _like(AsyncWorkspace.pipelines)
    presence = _like(AsyncWorkspace.presence)
    put_budget_policy = _like(AsyncWorkspace.put_budget_policy)
    reject_orchestration = _like(AsyncWorkspace.reject_orchestration)
    remove_budget_policy = _like(AsyncWorkspace.remove_budget_policy)
    retry_dead_letter = _like(AsyncWorkspace.retry_dead_letter)
    schedule_follow_up = _like(AsyncWorkspace.schedule_follow_up)
    start_pipeline = _like(AsyncWorkspace.start_pipeline)
    ticket = _like(AsyncWorkspace.ticket)
    tickets = _like(AsyncWorkspace.tickets)
    wait_for_orchestration = _like(AsyncWorkspace.wait_for_orchestration)
    wait_for_pipeline_run = _like(AsyncWorkspace.wait_for_pipeline_run)
    wait_for_ticket = _like(AsyncWorkspace.wait_for_ticket)


def _opener(open_async: Callable[P, Any]) -> Callable[P, "Runtime"]:
    def open_blocking(*args: P.args, **kwargs: P.kwargs) -> "Runtime":
        """Open a runtime on a thread of its own. Use it in a `with` block, or `close` it."""
        portal = Portal[Any](partial(open_async, *args, **kwargs), "asyncio")
        return Runtime(portal, portal.value)

    return open_blocking


class Runtime(Workspace):
    """Safe to share between threads. Async tools run on asyncio, on the runtime's thread."""

    open = staticmethod(_opener(AsyncRuntime.open))
    describe = _like(AsyncRuntime.describe)
    idle = _like(AsyncRuntime.idle)
    published = _like(AsyncRuntime.published)
    subscribe = _like(AsyncRuntime.subscribe)
    unsubscribe = _like(AsyncRuntime.unsubscribe)
    tree = _like(AsyncRuntime.tree)
    workspaces = _like(AsyncRuntime.workspaces)
    workspace = _like(AsyncRuntime.workspace)

    def close(self) -> None:
        self._portal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_TWINS: dict[type, Callable[[Portal[Any], Any], object]] = {
    AsyncRun: Run,
    Answered: Run,
    AsyncChat: Chat,
    AsyncWorkspace: Workspace,
    Feed: Items,
}


def _twin(portal: Portal[Any], value: object) -> object:
    make = _TWINS.get(type(value))
    return value if make is None else make(portal, value)


def connect(url: str, **options: Any) -> "RemoteRuntime":
    """`callboard.connect` for threaded code. Use it in a `with` block, or `close` it."""
    from callboard.remote.blocking import connect

    return connect(url, **options)
