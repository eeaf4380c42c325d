"""A model that is a function."""

import inspect
from collections.abc import AsyncIterator, Callable

from callboard.domain.errors import InvalidInput
from callboard.domain.model import Part, Request


class FunctionModel:
    """`function(request)` is an async generator, called once for each model turn.

    A turn costs nothing unless the function yields a `Usage`.
    """

    free = True

    def __init__(
        self, function: Callable[[Request], AsyncIterator[Part]], name: str = "scripted"
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise InvalidInput("A FunctionModel's function is an `async def` that uses `yield`.")
        self._function = function
        self.name = name

    def stream(self, request: Request) -> AsyncIterator[Part]:
        return self._function(request)
