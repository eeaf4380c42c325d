"""Python types as a model sees them: a JSON Schema, and conversion to and from JSON data.

msgspec does the work. Pydantic models are recognised by their methods, so pydantic is never
imported.
"""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, Final, Generic, TypedDict, TypeVar

import msgspec

from callboard.domain.errors import InvalidInput
from callboard.domain.text import scrub

T = TypeVar("T")
Schema = dict[str, Any]

_DEFS: Final = "#/$defs/"
# Where a schema holds other schemas. Under any other keyword, "$ref" or "title" is only data.
_HOLDS_ONE: Final = ("items", "additionalProperties", "propertyNames", "not", "contains")
_HOLDS_LIST: Final = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLDS_MAP: Final = ("properties", "patternProperties")


class Shape(Generic[T]):
    """A type that a model fills in.

    Providers take only an object at the top of a schema, so any other type (`list[str]`, a union)
    is asked for as `{"value": ...}`, and `convert` unwraps it.
    """

    def __init__(self, type: type[T] | Any) -> None:
        try:
            self.schema = _schema_of(type)
            self._wrapped = self.schema.get("type") != "object"
            if self._wrapped:
                type = object_of({"value": type})
                self.schema = _schema_of(type)
            self._decode = msgspec.json.Decoder(type, strict=False, dec_hook=_build).decode
        except (TypeError, NameError, ValueError, RuntimeError) as error:
            raise InvalidInput(f"A model cannot fill in this type: {error}") from error
        self.schema.setdefault("properties", {})

    def convert(self, value: Any) -> T:
        """Build an instance from data that matches `schema`. It shares nothing with `value`."""
        try:
            built = self._decode(_encode(value))
        except (msgspec.MsgspecError, TypeError, RecursionError, UnicodeError) as error:
            raise ValueError(str(error)) from error
        result: T = built["value"] if self._wrapped else built
        return result


def object_of(fields: Mapping[str, Any]) -> Any:
    """The type of a dict that has these keys, with values of these types."""
    return TypedDict("Object", dict(fields))  # type: ignore[operator]


def to_plain(value: Any) -> Any:
    """Turn a value into dicts, lists and scalars. Raises `TypeError` if JSON cannot hold it."""
    return msgspec.json.decode(to_json(value))


def to_json(value: Any) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:
        import json  # Unlike msgspec, it lets lone surrogates through, to be replaced.

        text = json.dumps(msgspec.to_builtins(value, enc_hook=flatten), ensure_ascii=False)
        return _encode(json.loads(scrub(text))).decode()


def flatten(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, PurePath):
        return str(value)
    for scalar in (str, int, float):
        if isinstance(value, scalar):
            return scalar(value)
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


_encode: Final = msgspec.json.Encoder(enc_hook=flatten).encode


def _build(kind: Any, value: Any) -> Any:
    if not hasattr(kind, "model_validate_json"):
        return value if kind is object else kind(value)
    try:
        return kind.model_validate_json(_encode(value))
    except ValueError as error:
        faults = error.errors()  # type: ignore[attr-defined]
        raise ValueError(
            "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
        ) from error


def _schema_of(root: Any) -> Schema:
    foreign: dict[str, Schema] = {}

    def describe(kind: Any) -> Schema:
        if hasattr(kind, "model_json_schema"):
            # Two models may each define a different type under one name.
            prefix = f"M{len(foreign)}_"
            schema: Schema = kind.model_json_schema(ref_template=_DEFS + prefix + "{model}")
            foreign.update({prefix + name: d for name, d in schema.pop("$defs", {}).items()})
            return schema
        if kind is object:
            return {}
        if isinstance(kind, type) and issubclass(kind, PurePath):
            return {"type": "string"}
        raise TypeError(f"{getattr(kind, '__name__', kind)} has no JSON form")

    (top,), own = msgspec.json.schema_components([root], schema_hook=describe)
    return _inline(top, own | foreign)


def _inline(top: Schema, definitions: dict[str, Schema]) -> Schema:
    """Put each definition where it is used. Only the recursive ones stay under `$defs`."""
    recursive: list[str] = []

    def expand(node: Any, within: tuple[str, ...]) -> Any:
        if not isinstance(node, dict):
            return node
        # Titles cost tokens and say nothing new; a discriminator points into `$defs`.
        node = {key: value for key, value in node.items() if key not in ("title", "discriminator")}
        if "$ref" in node:
            name = node["$ref"].removeprefix(_DEFS)
            if name not in within:
                del node["$ref"]
                return expand(definitions[name] | node, (*within, name))
            if name not in recursive:
                recursive.append(name)
        for key, value in node.items():
            if key in _HOLDS_ONE:
                node[key] = expand(value, within)
            elif key in _HOLDS_LIST:
                node[key] = [expand(item, within) for item in value]
            elif key in _HOLDS_MAP:
                node[key] = {name: expand(item, within) for name, item in value.items()}
        if node.get("type") == "array" and not node.get("items"):
            node["items"] = {}  # OpenAI refuses an array whose `items` is missing or false.
        return node

    schema: Schema = expand(top, ())
    for name in recursive:  # Grows while it is walked.
        schema.setdefault("$defs", {})[name] = expand(definitions[name], tuple(recursive))
    return schema
