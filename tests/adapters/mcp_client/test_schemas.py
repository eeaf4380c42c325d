import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from callboard.adapters.mcp_client.schemas import parameters, tool_name

NAMES = st.text("a_.é", min_size=1, max_size=4) | st.text(min_size=1, max_size=80)
KEYWORDS = st.sampled_from(
    ["type", "items", "properties", "required", "anyOf", "allOf", "$ref", "$defs", "a", "enum"]
)
JSON = st.recursive(
    st.sampled_from([None, True, 1, "array", "object", "a", "#/$defs/a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=3),
    max_leaves=8,
)
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


@given(st.sets(st.tuples(NAMES, NAMES), max_size=20))
def test_names_are_valid_and_never_collide(pairs):
    pairs |= {("a", "a__a"), ("a__a", "a"), ("a_", "a"), ("a", "_a")}
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)


@given(st.dictionaries(KEYWORDS, JSON, max_size=3))
def test_any_schema_is_refused_or_becomes_a_valid_plain_object(schema):
    try:
        offered, _ = parameters(schema)
    except ValueError:
        return
    Draft202012Validator.check_schema(offered)
    assert offered["type"] == "object"
    assert not offered.keys() & {"anyOf", "allOf", "$ref", "enum"}


@pytest.mark.parametrize(
    ("given_schema", "properties", "required"),
    [
        ({"$schema": "http://json-schema.org/draft-07/schema#"}, {}, None),
        ({"properties": {"a": {"type": "array"}}}, {"a": {"type": "array", "items": {}}}, None),
        (
            {"properties": {"a": {"type": "array", "items": [TEXT], "required": True}}},
            {"a": {"type": "array", "prefixItems": [TEXT], "items": {}}},
            None,
        ),
        (
            {"properties": {"required": {"minimum": 0, "exclusiveMinimum": True}}},
            {"required": {"exclusiveMinimum": 0}},
            None,
        ),
        (
            {"oneOf": [{"properties": {"a": each}, "required": ["a"]} for each in (TEXT, WHOLE)]},
            {"a": {"anyOf": [TEXT, WHOLE]}},
            None,
        ),
        (
            {"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": TEXT}, "required": ["a"]}}},
            {"a": TEXT},
            ["a"],
        ),
    ],
)
def test_forms_that_providers_refuse_are_rewritten(given_schema, properties, required):
    offered, _ = parameters(given_schema)
    assert (offered["properties"], offered.get("required")) == (properties, required)
    assert not offered.keys() & {"$schema", "$ref", "oneOf"}
