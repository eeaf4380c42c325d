"""Functions that a model can call. Whatever a tool does, the model gets a result."""

import copy
import functools
import inspect
import logging
import re
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, Concatenate, Final, Generic, ParamSpec, Self, TypeVar, get_args, overload

import anyio
import msgspec

from callboard.domain.action import Action
from callboard.domain.attachments import Attachment
from callboard.domain.effects import Effect
from callboard.domain.errors import InvalidInput
from callboard.domain.events import ToolCall, ToolResult
from callboard.domain.limits import check_list
from callboard.domain.model import ToolSpec
from callboard.domain.text import clip, scrub
from callboard.harness.context import Context
from callboard.harness.schema import to_json
from callboard.harness.signature import Signature

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
Owner = TypeVar("Owner")

TIMEOUT_S: Final = 600.0
MAX_RESULT_CHARS: Final = 50_000
MAX_RESULT_ATTACHMENTS: Final = 20

_NAME: Final = re.compile(r"[A-Za-z0-9_-]{1,64}")
_log: Final = logging.getLogger("callboard.tools")


class ToolError(Exception):
    """Raise this in a tool to fail the call. The model gets the message as it is."""


class Tool(Generic[P, R]):
    """A function together with what a run must know to call it. Made by `tool`."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        read_only: bool = False,
        effects: Iterable[Effect] = (),
        name: str | None = None,
        timeout_s: float | None = TIMEOUT_S,
        max_result_chars: int = MAX_RESULT_CHARS,
        action: Callable[[dict[str, Any]], Action] | None = None,
    ) -> None:
        if isinstance(function, Tool):
            function = function._function
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., R] = function
        self._action = action
        self.read_only = read_only
        self.effects: frozenset[Effect] = frozenset(check_list("effects", effects))
        self.timeout_s = timeout_s
        self.max_result_chars = max_result_chars
        try:
            self._signature = signature = Signature(function)
            name = signature.name if name is None else name
            self.spec = ToolSpec(name, signature.description, signature.schema)
            self._check_options()
        except (ValueError, TypeError) as error:
            label = getattr(function, "__name__", None) or repr(function)
            raise InvalidInput(f"{label} cannot be a tool. {error}") from error
        self._unbound = signature.unbound

    def _check_options(self) -> None:
        if not _NAME.fullmatch(self.spec.name):
            raise InvalidInput("Give it a name of 1 to 64 ASCII letters, digits, '_' and '-'.")
        if unknown := self.effects.difference(get_args(Effect)):
            raise InvalidInput(
                f"effects takes a list of {', '.join(get_args(Effect))}; not {min(unknown)!r}."
            )
        if self.timeout_s is not None and not self.timeout_s > 0:
            raise InvalidInput("timeout_s must be above 0, or None for no limit.")
        if not isinstance(self.max_result_chars, int) or self.max_result_chars < 100:
            raise InvalidInput("max_result_chars must be a whole number, at least 100.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Owner, Q], R]", instance: Owner, owner: type
    ) -> "Tool[Q, R]": ...
    @overload
    def __get__(self, instance: object, owner: type) -> Self: ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None or not self._unbound:
            return self
        bound = copy.copy(self)
        bound._function = vars(bound)["__wrapped__"] = MethodType(self._function, instance)
        bound._unbound = False
        return bound

    def __repr__(self) -> str:
        return f"<tool {self.spec.name}>"

    def action(self, arguments: dict[str, Any] | str) -> Action:
        """What a call with these arguments would do. The declared effects always count."""
        if self._action is None:
            return Action(self.effects)
        try:
            checked = self._check(arguments)
        except ValueError:
            return Action(self.effects)  # `run` refuses these arguments too.
        action = self._action(self._signature.defaults | checked)
        return Action(self.effects | action.effects, action.command)

    async def run(self, call: ToolCall, context: Context) -> ToolResult:
        """Answer `call`. Raises only when the calling task is cancelled or interrupted."""
        try:
            try:
                arguments = self._check(call.arguments)
            except ValueError as error:
                return self._error(call, f"Invalid arguments, so nothing was run. {error}.")
            for name in self._signature.context_names:
                arguments[name] = context
            if self.timeout_s is None:
                return await self._invoke(call, arguments, context)
            with anyio.move_on_after(self.timeout_s):
                return await self._invoke(call, arguments, context)
        except BaseException as error:
            if interrupts_task(error):
                raise
            return self._failure(call, error)
        return self._error(
            call, f"The tool did not finish within {self.timeout_s:g} s. It may have partly run."
        )

    def understood(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a call that it has accepted, as its function got them."""
        return self._check(arguments)

    def _check(self, arguments: dict[str, Any] | str) -> dict[str, Any]:
        if isinstance(arguments, str):
            if arguments.strip():
                raise ValueError(_fault_in(arguments))
            arguments = {}
        return self._signature.convert(arguments)

    async def _invoke(
        self, call: ToolCall, arguments: dict[str, Any], context: Context
    ) -> ToolResult:
        if self._signature.is_async:
            pending: Any = self._function(**arguments)
        else:
            # In a list, because trio refuses a coroutine as the result of a thread.
            [pending] = await context.host.in_thread(
                lambda: [self._invoke_blocking(call, arguments)]
            )
            if isinstance(pending, ToolResult):
                return pending
        return self._result(call, await pending)

    def _invoke_blocking(self, call: ToolCall, arguments: dict[str, Any]) -> object:
        """Return the result, or the awaitable that a plain wrapper of an async function gave."""
        try:
            value = self._function(**arguments)
        except BaseException as error:  # noqa: BLE001 - nothing in a pool thread is a cancellation
            return self._failure(call, error)
        return value if inspect.isawaitable(value) else self._result(call, value)

    def _result(self, call: ToolCall, value: object) -> ToolResult:
        if type(value) is str:
            return ToolResult(call.id, scrub(clip(value, self.max_result_chars)))
        try:
            text, attachments = _render(value)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            return self._error(call, f"The tool ran, but its result cannot be sent: {error}.")
        return ToolResult(
            call.id, scrub(clip(text, self.max_result_chars)), attachments=attachments
        )

    def _failure(self, call: ToolCall, error: BaseException) -> ToolResult:
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if isinstance(error, ToolError):
            return self._error(call, str(error))
        import traceback

        _log.info("The tool %s raised an exception.", self.spec.name, exc_info=error)
        if isinstance(error, RuntimeError) and "no running event loop" in str(error):
            advice = "It needs asyncio, and this runtime is on trio. Use anyio, or a plain def."
            _log.error("The tool %s cannot work. %s", self.spec.name, advice)
            return self._error(call, f"RuntimeError: {error}. {advice}")
        return self._error(call, "".join(traceback.format_exception_only(error)).strip())

    def _error(self, call: ToolCall, message: str) -> ToolResult:
        text = scrub(clip(message, self.max_result_chars)) or "The tool failed."
        return ToolResult(call.id, text, is_error=True)


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    read_only: bool = ...,
    effects: Iterable[Effect] = ...,
    name: str | None = ...,
    timeout_s: float | None = ...,
    max_result_chars: int = ...,
    action: Callable[[dict[str, Any]], Action] | None = ...,
) -> Tool[P, R]: ...
@overload
def tool(
    *,
    read_only: bool = ...,
    effects: Iterable[Effect] = ...,
    name: str | None = ...,
    timeout_s: float | None = ...,
    max_result_chars: int = ...,
    action: Callable[[dict[str, Any]], Action] | None = ...,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a function into a tool, described by its type hints and its docstring.

    A `read_only` tool may run beside others, and is run again after a crash; any other starts at
    most once. `action` gets the checked arguments of a call, and says what that call does beyond
    the declared `effects`.
    """
    return functools.partial(Tool, **options) if function is None else Tool(function, **options)


def as_tool(function: Callable[..., Any]) -> Tool[..., Any]:
    """Take a tool as it is, and make a plain function into one with the default options."""
    made = function if isinstance(function, Tool) else Tool(function)
    if made._unbound:
        raise InvalidInput(f"{made.spec.name} is a method. Take it from an instance of its class.")
    return made


def _fault_in(raw: str) -> str:
    """Why the model's text was not kept as a JSON object."""
    try:
        value = msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return f"They are not valid JSON ({error})"
    if not isinstance(value, dict):
        return "They must be one JSON object"
    return "They must be an object of plain JSON, with integers of 64 bits and at most 64 levels"


def _render(value: object) -> tuple[str, tuple[Attachment, ...]]:
    items = value if isinstance(value, list | tuple) else (value,)
    attachments = tuple(
        Attachment(item.data, item.media_type, scrub(item.name))
        for item in items
        if isinstance(item, Attachment)
    )
    if not attachments:
        return _as_text(value), ()
    if len(attachments) > MAX_RESULT_ATTACHMENTS:
        raise ValueError(f"it has more than {MAX_RESULT_ATTACHMENTS} attachments")
    texts = [_as_text(item) for item in items if not isinstance(item, Attachment)]
    return "\n".join(texts), attachments


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return str.__str__(value)  # The store takes no subclass of str.
    return "" if value is None else to_json(value)


def interrupts_task(error: BaseException) -> bool:
    """Whether `error` is addressed to the calling task, and not just a tool's way to fail."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(interrupts_task, error.exceptions))
    if not isinstance(error, anyio.get_cancelled_exc_class()):
        return isinstance(error, KeyboardInterrupt | GeneratorExit)
    import asyncio

    if not isinstance(error, asyncio.CancelledError):
        return True
    # On asyncio, awaiting any cancelled future raises this too.
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0
