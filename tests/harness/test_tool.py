from __future__ import annotations

import asyncio
import dataclasses
import enum
import functools
import threading
from typing import Annotated, Any

import anyio
import msgspec
import pydantic
import pytest

from callboard.domain.action import Action
from callboard.domain.attachments import Attachment
from callboard.domain.errors import InvalidInput
from callboard.harness.context import Context
from callboard.harness.tool import ToolError, as_tool, tool
from tests.harness.tool_host import run_tool

pytestmark = pytest.mark.anyio

PNG = Attachment(b"\x89PNG", "image/png")


class Word(enum.StrEnum):
    YES = "yes"


@tool
async def repeat(
    text: str,
    context: Context,
    times: Annotated[int, "How often.", pydantic.Field(le=9)] = 2,
) -> str:
    """Say it again.

    Args:
        text: What to
            say.

    Returns:
        The text.
    """
    return text * times + context.deps


def test_the_spec_comes_from_the_hints_and_the_docstring():
    assert repeat.spec.name == "repeat"
    assert repeat.spec.description == "Say it again.\n\nReturns: The text."
    assert repeat.spec.parameters == {
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "What to say."},
            "times": {"type": "integer", "description": "How often.", "default": 2, "maximum": 9},
        },
        "required": ["text"],
        "additionalProperties": False,
    }


async def test_a_call_gets_its_defaults_and_its_context():
    assert (await run_tool(repeat, {"text": "a"})).content == "aadeps"
    assert (await run_tool(repeat, {"text": "a", "times": "3"})).content == "aaadeps"


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ({}, "missing required field `text`"),
        ({"text": 1}, "Expected `str`, got `int` - at `$.text`"),
        ({"text": "a", "times": 10}, "<= 9"),
        ({"text": "a", "context": {}}, "Unknown argument `context`. The tool takes `text`, `ti"),
        ({"text": "\ud800"}, "surrogate"),
        ({"\ud800": 1}, "Unknown argument"),
        ('{"text": ', "not valid JSON"),
        ("[1]", "one JSON object"),
        ('{"text": "a", "times": 100000000000000000000}', "64 bits"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
    ],
)
async def test_bad_arguments_are_explained(arguments, hint):
    result = await run_tool(repeat, arguments)
    assert result.is_error
    assert hint in result.content
    assert msgspec.msgpack.encode(result)


async def test_a_plain_function_stays_callable_and_runs_in_another_thread():
    @tool
    def where() -> int:
        return threading.get_ident()

    assert where() == threading.get_ident()
    assert int((await run_tool(where, "")).content) != threading.get_ident()


async def test_methods_partials_wrappers_and_local_types_work():
    @dataclasses.dataclass
    class Point:
        x: int

    class Shifter:
        by = 10

        def plain(self, point: Point, scale: int = 1) -> int:
            return (point.x + self.by) * scale

        @tool(read_only=True)
        async def decorated(self, point: Point) -> int:
            return self.plain(point)

        async def __call__(self, point: Point) -> int:
            return self.plain(point)

    shifter = Shifter()
    wrapper = functools.wraps(shifter.__call__)(lambda **kwargs: shifter(**kwargs))
    fixed = as_tool(functools.partial(shifter.plain, scale=1))
    for function in (shifter.plain, shifter.decorated, shifter, wrapper, fixed):
        assert (await run_tool(as_tool(function), {"point": {"x": 1}})).content == "11"
    assert (await run_tool(fixed, {"point": {"x": 1}, "scale": 5})).is_error
    with pytest.raises(InvalidInput, match="instance"):
        as_tool(Shifter.decorated)


def generator():
    yield


def unresolved(x: Missing): ...  # noqa: F821
def unfillable(x: threading.Thread): ...
def fine(): ...


@pytest.mark.parametrize(
    ("function", "options", "hint"),
    [
        (generator, {}, "yields"),
        (unresolved, {}, "Missing"),
        (unfillable, {}, "Thread"),
        (lambda *args: 0, {}, "by name"),
        (lambda: 0, {}, "name of 1 to 64"),
        ("read", {}, "function"),
        (fine, {"name": "x" * 10_000}, "name of 1 to 64"),
        (fine, {"name": ""}, "name of 1 to 64"),
        (fine, {"name": "../x"}, "name of 1 to 64"),
        (fine, {"effects": ["explode"]}, "explode"),
        (fine, {"timeout_s": 0}, "timeout_s"),
        (fine, {"max_result_chars": 0}, "max_result_chars"),
    ],
)
def test_a_bad_definition_is_refused_at_once(function, options, hint):
    with pytest.raises(InvalidInput, match=hint):
        tool(**options)(function)


@pytest.mark.parametrize(
    ("error", "content"),
    [
        (ToolError("No such order."), "No such order."),
        (KeyError("k"), "KeyError: 'k'"),
        (SystemExit(3), "SystemExit: 3"),
        (asyncio.CancelledError(), "asyncio.exceptions.CancelledError"),
        (TimeoutError("own"), "TimeoutError: own"),
        (ExceptionGroup("tasks", [ValueError("\ud800")]), "ValueError: \ufffd"),
    ],
)
async def test_an_exception_becomes_an_error_result(error, content):
    def blocking():
        raise error

    async def waiting():
        raise error

    for function in (blocking, waiting):
        result = await run_tool(as_tool(function), {})
        assert (result.content, result.is_error) == (content, True)


async def test_a_time_out_says_that_the_tool_may_have_partly_run():
    release = threading.Event()
    for function in (anyio.sleep_forever, lambda: release.wait()):
        result = await run_tool(tool(name="slow", timeout_s=0.01)(function), {})
        assert result.is_error
        assert "partly run" in result.content
    release.set()


@pytest.mark.parametrize("timeout_s", [None, 60])
async def test_real_cancellation_passes_through(timeout_s):
    with anyio.CancelScope() as scope:
        scope.cancel()
        await run_tool(tool(timeout_s=timeout_s)(anyio.sleep_forever), {})
    assert scope.cancelled_caught


@pytest.mark.parametrize(
    ("value", "content", "attachments"),
    [
        (None, "", ()),
        (Word.YES, "yes", ()),
        ("a\ud800", "a\ufffd", ()),
        ({"n": 10**20, "s": "é\ud800"}, '{"n":100000000000000000000,"s":"é\ufffd"}', ()),
        (["a", "b"], '["a","b"]', ()),
        (PNG, "", (PNG,)),
        (["a", PNG, {"b": 1}], 'a\n{"b":1}', (PNG,)),
    ],
    ids=ascii,
)
async def test_a_result_is_made_storable(value, content, attachments):
    result = await run_tool(tool(name="give")(lambda: value), {})
    assert (result.content, result.attachments, result.is_error) == (content, attachments, False)
    assert msgspec.msgpack.encode(result)


async def test_a_result_that_json_cannot_hold_fails_the_call():
    loop = []
    loop.append(loop)
    for value in (object(), loop, [PNG] * 21, 10**5000):
        result = await run_tool(tool(name="give")(functools.partial(lambda v: v, value)), {})
        assert result.is_error
        assert "The tool ran" in result.content


async def test_a_long_result_keeps_its_ends():
    long = tool(name="long", max_result_chars=200)(lambda: "<" + "x" * 10**6 + ">")
    content = (await run_tool(long, {})).content
    assert len(content) <= 200
    assert content[0] + content[-1] == "<>"


async def test_a_tool_cannot_change_the_stored_arguments():
    @tool
    async def spoil(data: Any):
        data["list"].clear()

    arguments = {"data": {"list": [1]}}
    assert not (await run_tool(spoil, arguments)).is_error
    assert arguments == {"data": {"list": [1]}}


def test_an_action_adds_to_the_declared_effects():
    @tool(effects=["gitCommit"], action=lambda a: Action(frozenset(["gitPush"] * a["push"])))
    def ship(push: bool = False): ...

    assert ship.action({"push": "true"}).effects == {"gitCommit", "gitPush"}
    assert ship.action({"push": "false"}).effects == {"gitCommit"}
    assert ship.action({}) == ship.action("{") == Action(frozenset(["gitCommit"]))
