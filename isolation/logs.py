"""Keeping credentials out of Callboard's log records, which quote the errors of users' code."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

# A logger's filters do not see the records of the loggers below it, so each is named.
LOGGERS: Final = (
    "callboard.cluster",
    "callboard.guardrails",
    "callboard.recall",
    "callboard.server",
    "callboard.skills",
    "callboard.supervision",
    "callboard.tools",
    "callboard.work",
)


@contextmanager
def masked_logs(redact: Callable[[str], str]) -> Iterator[None]:
    """A record whose traceback holds a secret keeps it as masked text, without the exception."""

    def mask(record: logging.LogRecord) -> bool:
        if (masked := redact(message := record.getMessage())) != message:
            record.msg, record.args = masked, None
        text = record.exc_text or ""
        if record.exc_info:
            text = logging.Formatter().formatException(record.exc_info)
        if (masked := redact(text)) != text:
            record.exc_info, record.exc_text = None, masked
        return True

    for name in LOGGERS:
        logging.getLogger(name).addFilter(mask)
    try:
        yield
    finally:
        for name in LOGGERS:
            logging.getLogger(name).removeFilter(mask)
