"""Ending a command with one line in place of a traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import click

from callboard.cli.text import one_line
from callboard.domain.errors import CallboardError

# How the library's advice ends, and the same for a person who has only options.
_ADVICE: Final = {
    "use force.": "use --force.",
    "Give one of them another name.": "Give one of them another name: --repo NAME=PATH.",
}


@contextmanager
def flushed_output() -> Iterator[None]:
    """A write that fails does so in here, and not again as Python exits."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed when the process started.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    try:
        yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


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
            raise click.ClickException(one_line(_advised(str(first)))) from error
        if first is error:
            raise
        raise first from error  # click knows its own exceptions and a closed pipe, but no group.


def _advised(message: str) -> str:
    for ending, ours in _ADVICE.items():
        if message.endswith(ending):
            return message.removesuffix(ending) + ours
    return message


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]
