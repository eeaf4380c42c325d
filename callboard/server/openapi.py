"""The OpenAPI document, from the operations' types and docstrings."""

import inspect
from functools import cache
from importlib.metadata import version
from typing import Any, Final

import msgspec
from msgspec import Struct

from callboard.remote.errors import STATUS, Problem
from callboard.remote.operations import OPERATIONS, Operation

SIGN_IN: Final = "sign-in"

Json = dict[str, Any]

_STREAM: Final = (
    "Server-sent events. The data of each message is a JSON array, and its id resumes the stream "
    "as Last-Event-ID. An event `end` says that there is no more, and `failure` holds a Problem."
)


class SignIn(Struct, frozen=True, forbid_unknown_fields=True):
    """The code in the link that `callboard serve` prints."""

    code: str


@cache
def document() -> Json:
    types = [Problem, SignIn]
    for operation in OPERATIONS.values():
        types += (operation.arguments, operation.result)
    (problem, code, *schemas), components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    paths = {}
    for operation, arguments, result in zip(
        OPERATIONS.values(), schemas[::2], schemas[1::2], strict=True
    ):
        entry = {
            "operationId": operation.name.replace("/", "_"),
            "tags": [operation.handle.__name__],
            "description": inspect.getdoc(operation.method) or "",
            "x-role": operation.role,
        }
        if operation.streams:
            entry |= _stream(components.pop(operation.arguments.__name__), result, problem)
        else:
            entry |= _call(arguments, result, problem) | _key_header(operation)
        paths[f"/v1/{operation.name}"] = {"get" if operation.streams else "post": entry}
    paths[f"/v1/{SIGN_IN}"] = {
        "post": {
            "operationId": "sign_in",
            "tags": ["Tokens"],
            "description": "Trade a sign-in code, once, for an owner's token that lasts 12 hours.",
            "security": [],
            **_call(code, {"type": "string"}, problem),
        }
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Callboard", "version": version("callboard")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _call(arguments: Json, result: Json, problem: Json) -> Json:
    return {
        "requestBody": _json(arguments) | {"required": True},
        "responses": {"200": _json(result) | {"description": "The result."}, **_refusals(problem)},
    }


def _stream(arguments: Json, batch: Json, problem: Json) -> Json:
    query = [
        {"name": name, "in": "query", "required": name in arguments["required"], "schema": schema}
        for name, schema in arguments["properties"].items()
    ]
    content = {"text/event-stream": {"schema": {"type": "string"}, "x-data": batch}}
    return {
        "parameters": [*query, _header("Last-Event-ID")],
        "responses": {"200": {"description": _STREAM, "content": content}, **_refusals(problem)},
    }


def _key_header(operation: Operation) -> Json:
    return {"parameters": [_header("Idempotency-Key")]} if "key" in operation.parameters else {}


def _header(name: str) -> Json:
    return {"name": name, "in": "header", "schema": {"type": "string"}}


def _json(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _refusals(problem: Json) -> Json:
    names: dict[int, list[str]] = {}
    for kind, status in STATUS.items():
        names.setdefault(status, []).append(kind.__name__)
    return {
        str(status): _json(problem) | {"description": " or ".join(kinds)}
        for status, kinds in names.items()
    }
