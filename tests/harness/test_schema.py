import dataclasses
import datetime
import enum
import json
from pathlib import Path
from typing import Any, Literal

import msgspec
import pydantic
import pytest

from callboard.domain.errors import InvalidInput
from callboard.harness.schema import Shape, to_plain


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Paint:
    title: str
    colour: Colour
    made: datetime.date


class Node(msgspec.Struct):
    children: "list[Node]"


class Leaf(pydantic.BaseModel):
    weight: int = pydantic.Field(ge=0, alias="Weight")
    day: datetime.date | None = None


class Branch(pydantic.BaseModel):
    leaves: list[Leaf]
    branches: "list[Branch]" = []


class Cat(msgspec.Struct, tag=True):
    lives: int


class Dog(msgspec.Struct, tag=True):
    name: str


def references(node):
    if isinstance(node, dict):
        yield from [node["$ref"]] if "$ref" in node else []
        node = list(node.values())
    for item in node if isinstance(node, list) else ():
        yield from references(item)


@pytest.mark.parametrize(
    "kind", [Paint, Node, Branch, list[Branch], Cat | Dog, int, dict[str, Node], Literal["a"], Any]
)
def test_a_schema_is_an_inline_object_with_no_dangling_reference(kind):
    schema = Shape(kind).schema
    assert schema["type"] == "object"
    assert "properties" in schema
    assert not {"$ref", "anyOf", "oneOf", "allOf"} & schema.keys()
    assert set(references(schema)) == {f"#/$defs/{name}" for name in schema.get("$defs", {})}
    assert json.dumps(schema).count("#/$defs/") == len(list(references(schema)))


@pytest.mark.parametrize(
    ("kind", "plain"),
    [
        (Paint, {"title": "x", "colour": "red", "made": "2026-01-02"}),
        (Node, {"children": [{"children": []}]}),
        (Branch, {"leaves": [{"Weight": 1, "day": "2026-01-02"}], "branches": []}),
    ],
)
def test_data_becomes_an_instance_and_back(kind, plain):
    shape = Shape(kind)
    assert shape.schema["properties"].keys() == plain.keys()
    assert isinstance(shape.convert(plain), kind)
    assert to_plain(shape.convert(plain)) == plain


def test_a_type_that_is_no_object_is_asked_for_under_value():
    shape = Shape(Cat | Dog)
    assert shape.schema["required"] == ["value"]
    assert shape.convert({"value": {"type": "Dog", "name": "Rex"}}) == Dog("Rex")


@pytest.mark.parametrize(
    ("kind", "data", "hint"),
    [
        (Node, {"children": [{}]}, r"`children` - at `\$.children\[0\]`"),
        (Branch, {"leaves": [{"Weight": -1}]}, "leaves.0.Weight: .* greater than or equal to 0"),
        (list[int], {"value": ["x"]}, "Expected `int`"),
        (Node, "text", "Expected `object`"),
    ],
)
def test_bad_data_is_refused_with_its_place(kind, data, hint):
    with pytest.raises(ValueError, match=hint):
        Shape(kind).convert(data)


def test_every_array_names_its_items():
    assert Shape(list).schema["properties"]["value"] == {"type": "array", "items": {}}


def test_a_type_with_no_json_form_is_refused():
    with pytest.raises(InvalidInput, match="complex has no JSON form"):
        Shape(complex)


def test_plain_data_has_only_what_json_has():
    value = {1: (Path("a"), {2}), "nan": float("nan"), "bad": "\ud800"}
    assert to_plain(value) == {"1": ["a", [2]], "nan": None, "bad": "\ufffd"}
