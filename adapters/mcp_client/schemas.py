"""A server's names and schemas, in the forms that model providers accept."""

import re
from hashlib import sha256
from typing import Any, Final

from jsonschema import Draft202012Validator, SchemaError

from callboard.domain.limits import plain_json
from callboard.domain.mcp import TOOL_PREFIX
from callboard.harness.schema import Schema

MAX_NAME_CHARS: Final = 64
MAX_SCHEMA_CHARS: Final = 200_000

_UNIONS: Final = ("allOf", "anyOf", "oneOf")
_HOLDS_SCHEMAS: Final = ("items", "prefixItems", "additionalProperties", "not", *_UNIONS)
_HOLDS_MAP: Final = ("properties", "patternProperties", "$defs", "definitions")


def tool_name(server: str, tool: str) -> str:
    """It depends on nothing but these two, so it is the same in every run."""
    ambiguous = "__" in server or server.endswith("_")
    return _fitted(f"{TOOL_PREFIX}{server}__{tool}", f"{server}\0{tool}", ambiguous)


def parameters(schema: Schema) -> tuple[Schema, dict[str, str]]:
    """The schema to offer, and the server's name for each parameter. Raises `ValueError`."""
    if len(str(schema)) > MAX_SCHEMA_CHARS:
        raise ValueError(f"it has more than {MAX_SCHEMA_CHARS:,} characters")
    top: Schema = _modern(plain_json(schema))
    try:
        Draft202012Validator.check_schema(top)
    except SchemaError as error:
        raise ValueError(f"{error.message:.200} at {error.json_path}") from None
    _flatten(top)
    offered = {
        name: name if re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) else _fitted(name, name, True)
        for name in top["properties"]
    }
    top["properties"] = {offered[name]: each for name, each in top["properties"].items()}
    if "required" in top:
        top["required"] = [offered.get(name, name) for name in top["required"]]
    return top, {new: old for old, new in offered.items()}


def _fitted(name: str, identity: str, ambiguous: bool) -> str:
    valid = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if valid == name and len(name) <= MAX_NAME_CHARS and not ambiguous:
        return name
    return f"{valid[: MAX_NAME_CHARS - 9]}_{sha256(identity.encode()).hexdigest()[:8]}"


def _modern(node: Any) -> Any:
    """Rewrite what the older drafts of JSON Schema spell differently."""
    if isinstance(node, list):
        return [_modern(each) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if key != "$schema"}
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
    if node.get("required", []) is None or isinstance(node.get("required"), bool):
        del node["required"]
    for bound, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(bound), bool) and node.pop(bound) and inclusive in node:
            node[bound] = node.pop(inclusive)
    for key, value in node.items():
        if key in _HOLDS_SCHEMAS:
            node[key] = _modern(value)
        elif key in _HOLDS_MAP and isinstance(value, dict):
            node[key] = {name: _modern(each) for name, each in value.items()}
    kind = node.get("type")
    if "array" in (kind if isinstance(kind, list) else [kind]) and not node.get("items"):
        node["items"] = {}
    return node


def _flatten(top: Schema) -> None:
    """Providers take only a plain object at the top. The server still checks what is left out."""
    properties = top.setdefault("properties", {})
    branches = [("allOf", {"$ref": top.pop("$ref")})] if "$ref" in top else []
    branches += [(key, each) for key in _UNIONS for each in top.pop(key, ())]
    for key, branch in branches:
        if isinstance(branch, dict):
            *_, folder, name = f"/{branch.get('$ref', '')}".split("/")
            target = (
                top[folder].get(name) if folder in ("$defs", "definitions") & top.keys() else {}
            )
            branch = {**(target if isinstance(target, dict) else {}), **branch}
            for name, each in branch.get("properties", {}).items():
                if properties.setdefault(name, each) != each:
                    properties[name] = {"anyOf": [properties[name], each]}
            if key == "allOf" and "required" in branch:
                top["required"] = list(dict.fromkeys(top.get("required", []) + branch["required"]))
    for key in ("enum", "const", "not"):
        top.pop(key, None)
    top["type"] = "object"
