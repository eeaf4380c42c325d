"""Reading what a model must know of a function from its signature and docstring."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, SimpleNamespace
from typing import Annotated, Any, Final, NotRequired, get_args, get_origin, get_type_hints

from msgspec import Meta

from callboard.domain.errors import InvalidInput
from callboard.harness.context import Context
from callboard.harness.schema import Shape, object_of, to_plain

_CONSTRAINTS: Final = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern")


class Signature:
    """The name, description and parameters of a function, a method, a partial or a callable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name, source, fixed = _unwrap(function)
        if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
            raise InvalidInput("It yields. Return one result; Context.report shows progress.")
        self.is_async = inspect.iscoroutinefunction(source)
        self.description, notes = _read_docstring(inspect.getdoc(source) or "")

        parameters = dict(inspect.signature(function).parameters)
        self.unbound = next(iter(parameters), None) == "self"
        if self.unbound:
            fixed.add("self")
        self.context_names: list[str] = []
        fields: dict[str, Any] = {}
        for name, parameter in parameters.items():
            if name in fixed:
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise InvalidInput(f"A model passes arguments by name, so it cannot fill {name!r}.")
            hint = _resolve(parameter, inspect.unwrap(source))
            bare = get_args(hint)[0] if get_origin(hint) is Annotated else hint
            if bare in (Context, Context | None):
                self.context_names.append(name)
            else:
                fields[name] = _field(parameter, hint, notes.get(name))

        self._shape: Shape[dict[str, Any]] = Shape(object_of(fields))
        self.defaults = {
            name: parameter.default
            for name, parameter in parameters.items()
            if name in fields and parameter.default is not parameter.empty
        }
        self._names = dict.fromkeys(fields).keys()
        self.schema: dict[str, Any] = self._shape.schema | {"additionalProperties": False}
        # Models write arguments in the order of the schema.
        self.schema["properties"] = {name: self.schema["properties"][name] for name in fields}

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Check a model's arguments, and return a typed copy. Raises `ValueError`."""
        if not arguments.keys() <= self._names:
            unknown = ", ".join(f"`{name}`" for name in arguments if name not in self._names)
            known = ", ".join(f"`{name}`" for name in self._names) or "no arguments"
            raise ValueError(f"Unknown argument {unknown}. The tool takes {known}")
        return self._shape.convert(arguments)


def _unwrap(function: Any) -> tuple[str, Any, set[str]]:
    """The name, the function that has the hints, and the keywords that partials have fixed."""
    fixed: set[str] = set()
    while isinstance(function, functools.partial):
        fixed.update(function.keywords)
        function = function.func
    if inspect.isclass(function) or not callable(function):
        raise InvalidInput("A tool is made from a function.")
    name = getattr(function, "__name__", type(function).__name__)
    if inspect.isroutine(function) or hasattr(function, "__wrapped__"):
        return name, function, fixed
    return name, function.__call__, fixed


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Split a docstring into the tool's description and those of its parameters."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    if not parsed.params:
        return text, {}
    notes = {p.arg_name: " ".join(p.description.split()) for p in parsed.params if p.description}
    sections = [
        f"{part.args[0].capitalize()}: {part.description}"
        for part in parsed.meta
        if part.description and part not in parsed.params
    ]
    return "\n\n".join([(parsed.description or "").strip(), *sections]).strip(), notes


def _resolve(parameter: inspect.Parameter, source: Any) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    scope = getattr(source, "__globals__", {})
    try:
        return get_type_hints(holder, scope, _enclosing_names(source), include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise InvalidInput(f"The type of {parameter.name!r} cannot be read: {error}.") from error


def _enclosing_names(source: Any) -> dict[str, Any]:
    """The local names around a nested function, which hints kept as text may use."""
    qualname = getattr(source, "__qualname__", "")
    names: dict[str, Any] = {}
    frame: FrameType | None = sys._getframe() if "." in qualname else None
    while frame is not None:
        if qualname.startswith(frame.f_code.co_qualname + "."):
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    return names


def _field(parameter: inspect.Parameter, hint: Any, description: str | None) -> Any:
    """The hint, with everything that is known of the parameter in a form that msgspec reads."""
    default = parameter.default
    if type(default).__name__ == "FieldInfo":
        raise InvalidInput(f"Move the Field of {parameter.name!r} into Annotated[...].")
    hint, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    limits: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    for mark in marks:
        text = mark if isinstance(mark, str) else getattr(mark, "description", None)
        description = text or description
        # pydantic's Field keeps its limits in `metadata`, under the names that msgspec uses.
        for rule in () if isinstance(mark, Meta) else (mark, *getattr(mark, "metadata", ())):
            limits |= {k: v for k in _CONSTRAINTS if (v := getattr(rule, k, None)) is not None}
    if description:
        extra["description"] = description
    if default is not parameter.empty and default is not None:
        with suppress(TypeError):
            extra["default"] = to_plain(default)
    own = [mark for mark in marks if isinstance(mark, Meta)]
    hint = Annotated[hint, *own, Meta(**limits, extra_json_schema=extra)]
    return hint if default is parameter.empty else NotRequired[hint]
