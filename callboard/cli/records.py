"""Keeping stdout for the records of `--json`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Final, TextIO

RECORDS: Final = ContextVar[TextIO]("records")


@contextmanager
def stdout_for_records() -> Iterator[None]:
    """Only `RECORDS` reaches stdout. All that a user's code or its children print goes to stderr.

    That holds until the process ends, for what is printed at its exit.
    """
    if sys.stdout is not sys.__stdout__:  # Whoever replaced it is in charge of it.
        yield
        return
    records = open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
    os.dup2(sys.stderr.fileno(), 1)
    sys.stdout = sys.stderr
    RECORDS.set(records)
    try:
        yield
    finally:
        with suppress(OSError):  # The write that failed has raised it already.
            records.close()
