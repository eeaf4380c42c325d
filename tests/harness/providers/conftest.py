from contextlib import ExitStack, aclosing

import anyio
import pytest

from callboard.domain.events import Text, Thinking, ToolCall, Usage
from callboard.domain.history import AssistantMessage, Sealed, UserMessage
from callboard.domain.model import ModelError, Request
from callboard.harness.models import Models
from callboard.testing.provider import MockProvider


async def until(condition):
    with anyio.fail_after(10):
        while not condition():
            await anyio.sleep(0.002)


class Outcome:
    """All that one call yielded, and how it failed."""

    def __init__(self, parts, error):
        self.parts, self.error = parts, error
        self.text = "".join(part.text for part in self.of(Text))
        self.thinking = "".join(part.text for part in self.of(Thinking))
        self.calls, self.sealed = self.of(ToolCall), self.of(Sealed)
        self.usage = (self.of(Usage) or [None])[-1]
        self.message = AssistantMessage(tuple(p for p in parts if not isinstance(p, Usage)))

    def of(self, kind):
        return [part for part in self.parts if isinstance(part, kind)]


class Wired:
    """A mock, and the real providers pointed at it."""

    def __init__(self, mock, models, name):
        self.mock, self.models, self.name = mock, models, name
        self.model = models.resolve(name).model

    async def ask(self, *messages, system="Be brief.", model=None, **fields):
        request = Request(system, messages or [UserMessage("Hello")], **fields)
        parts = []
        try:
            async with aclosing(self.models.resolve(model or self.name).model.stream(request)) as s:
                async for part in s:
                    parts.append(part)
        except ModelError as error:
            return Outcome(parts, error)
        return Outcome(parts, None)


@pytest.fixture(params=["anthropic", "openai", "openai-responses"])
def prefix(request):
    return request.param


@pytest.fixture
async def wire():
    opened = []
    with ExitStack() as stack:

        def start(prefix, script, *, name="test", env=(), limits=(), **options):
            mock = stack.enter_context(MockProvider(script, **options))
            opened.append(Models(mock.env | dict(env), **dict(limits)))
            return Wired(mock, opened[-1], f"{prefix}:{name}")

        yield start
        for models in opened:
            await models.aclose()
