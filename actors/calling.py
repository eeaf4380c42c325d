"""Calling the embedding program's own code."""

import inspect
import logging
import traceback
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import anyio

from callboard.actors.stage import Stage
from callboard.domain.text import clip, scrub
from callboard.harness.tool import interrupts_task


async def call_out(
    stage: Stage, function: Callable[[Any], Any], argument: object, timeout_s: float
) -> tuple[Any, str | None]:
    """Its result, or else why it failed. A plain `def` runs in the tools' thread pool."""
    try:
        with anyio.move_on_after(timeout_s):
            if inspect.iscoroutinefunction(function):
                return await function(argument), None
            context = copy_context()
            # In a list, because trio refuses a coroutine as the result of a thread.
            [result] = await stage.system.executor.run(
                lambda: [context.run(function, argument)], "tools"
            )
            return await result if inspect.isawaitable(result) else result, None
    except BaseException as error:
        if interrupts_task(error):
            raise
        logging.getLogger("callboard.work").info("%r failed.", function, exc_info=error)
        text = "".join(traceback.format_exception_only(error)).strip()
        return None, clip(stage.site.redact(scrub(text)), 1_000)
    return None, f"It did not finish within {timeout_s:g} s."
