"""A model that is a function."""

from collections.abc import AsyncIterator, Callable

from callboard.domain.model import Part, Request


class FunctionModel:
    """`function(request)` is an async generator, called once for each model turn.

    A turn costs nothing unless the function yields a `Usage`.
    """

    free = True

    def __init__(
        self, function: Callable[[Request], AsyncIterator[Part]], name: str = "scripted"
    ) -> None:
        self._function = function
        self.name = name

    def stream(self, request: Request) -> AsyncIterator[Part]:
        return self._function(request)
