"""Ending a command with one line in place of a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from callboard.cli.text import one_line
from callboard.domain.errors import CallboardError


@contextmanager
def one_line_failures() -> Iterator[None]:
    """Report a `CallboardError` or an `OSError`, from any depth of task groups. Bugs pass."""
    try:
        yield
    except BaseException as error:
        first, *others = _leaves(error)
        if not all(isinstance(each, CallboardError | OSError) for each in others):
            raise
        if isinstance(first, CallboardError | OSError) and not isinstance(first, BrokenPipeError):
            raise click.ClickException(one_line(str(first))) from error
        if first is error:
            raise
        raise first from error  # click knows its own exceptions and a closed pipe, but no group.


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]
