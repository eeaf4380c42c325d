"""One turn: stream a reply, try again when that may help, and keep it only if it is whole."""

import math
from collections.abc import Callable
from typing import Any, Final

import anyio
from msgspec.structs import replace

from callboard.domain.dispatch import Ending
from callboard.domain.errors import CallboardError, StoreError
from callboard.domain.events import Debug, Text, Thinking, ToolCall, Usage
from callboard.domain.history import AssistantMessage, Sealed, UserMessage
from callboard.domain.limits import MAX_REPLY_CHARS, MAX_REPLY_PARTS, plain_json
from callboard.domain.model import ModelError, Request
from callboard.domain.text import clip, scrub
from callboard.harness.seat import Redacting, Seat
from callboard.supervision import Backoff

RETRIES_BEFORE_FALLBACK: Final = 2
MAX_BACKOFF_S: Final = 30.0
MAX_RETRY_AFTER_S: Final = 600.0
MAX_TOKENS_PER_CALL: Final = 10**10
MAX_CENTS_PER_CALL: Final = 1e7

Parts = list[Text | Thinking | ToolCall | Sealed]


class Bounded(Exception):
    """The run has reached a bound, so there must be no further model call, not even a retry."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


async def take_turn(seat: Seat) -> None:
    """Add the model's next reply to the history, or raise `ModelError`."""
    journal = seat.journal
    parts, usage = await _call_model(seat, seat.request)
    calls = _named_calls(parts, journal.run_id, journal.progress.turns)
    journal.append(AssistantMessage(tuple(parts)))
    journal.progress.turns += 1
    journal.progress.whole_turns += not calls
    journal.progress.started, journal.progress.effects = 0, False
    seat.last_call_tokens = sum(_counts(usage))
    # Every turn ends in a usage event, which is what marks its deltas as final.
    journal.meter(usage)
    for call in calls:
        journal.output(call)


async def ask_aside(seat: Seat, system: str, text: str) -> str:
    """Have the model write a summary. It is paid for like a turn, but watchers do not see it."""
    request = seat.request()
    settings = replace(request.settings, thinking=None)
    parts, usage = await _call_model(
        seat,
        lambda: replace(
            request,
            stable_system=system,
            varying_system="",
            messages=[UserMessage(text)],
            tools=(),
            settings=settings,
            memo={},
            purpose="summary",
        ),
    )
    seat.journal.meter(usage)
    if not (summary := AssistantMessage(tuple(parts)).text).strip():
        raise ModelError("The model gave an empty summary, so the history was left as it is.")
    return summary


async def _call_model(seat: Seat, request: Callable[[], Request]) -> tuple[Parts, Usage]:
    journal, limits = seat.journal, seat.limits
    failures = 0
    while True:
        if (bound := seat.may_continue()) is not None:
            raise Bounded(bound)
        first_seq = journal.stream.seq + 1
        usages: list[Usage] = []
        try:
            reply = _stream(seat, asked := request(), usages)
            if seat.trace is not None:
                reply = seat.trace.model_call(reply, seat.model.model, asked, usages)
            parts = await reply
            return parts, usages[-1] if usages else _unreported(seat)
        except BaseException as error:
            if journal.stream.seq >= first_seq:
                journal.discard(first_seq, "The reply was not finished.")
            if usages:
                journal.meter(usages[-1])
            if not isinstance(error, ModelError) or error.kind != "transient":
                raise
            why, retry_after_s = explain(seat, error), error.retry_after_s or 0
            if failures >= min(RETRIES_BEFORE_FALLBACK, limits.model_retries) and seat.fall_back():
                journal.emit(Debug("fallback", f"{why} Going on with {seat.model.name}."))
                failures = 0
                continue
            if failures >= limits.model_retries:
                raise
        backoff = Backoff(limits.retry_backoff_s, MAX_BACKOFF_S, jitter=0.5)
        delay_s = max(backoff.delay_s(failures, seat.random), min(retry_after_s, MAX_RETRY_AFTER_S))
        journal.emit(Debug("retry", f"{why} Trying again in {delay_s:.1f} s."))
        failures += 1
        await anyio.sleep(delay_s)


def explain(seat: Redacting, error: object) -> str:
    """An error's message, fit to be stored."""
    return clip(seat.redact(scrub(str(error))), 4_000)


async def _stream(seat: Seat, request: Request, usages: list[Usage]) -> Parts:
    journal = seat.journal
    shown = request.purpose == "turn"
    parts: Parts = []
    pieces: list[str] = []
    kind: Any = Text
    chars = 0
    stream: Any = None
    try:
        stream = seat.model.model.stream(request)
        async for part in stream if seat.trace is None else seat.trace.timed(stream):
            if type(part) is not kind:
                if type(part) is Usage:
                    usages[:] = [_priced(seat, part)]
                    continue
                if pieces:
                    parts.append(kind("".join(pieces)))
                    pieces.clear()
                if type(part) is not Text and type(part) is not Thinking:
                    _add_whole(parts, part)
                    continue
                kind = type(part)
            if text := part.text:
                if type(text) is not str or not text.isascii():
                    text = scrub(str.__str__(text))
                pieces.append(text)
                chars += len(text)
                if chars > MAX_REPLY_CHARS:
                    raise ModelError(f"The reply passed {MAX_REPLY_CHARS:,} characters.", "refused")
                if shown and journal.delta(kind, text):
                    await journal.commit()
    except (ModelError, StoreError):
        raise
    except CallboardError as error:
        raise ModelError(str(error), "refused") from error
    except Exception as error:
        # The model is the user's code, so its bug fails the run and is no crash of the runtime.
        raise ModelError(f"The model raised {error!r}.", "refused") from error
    finally:
        if getattr(stream, "ag_frame", None) is not None:
            await stream.aclose()
    if pieces:
        parts.append(kind("".join(pieces)))
    return parts


def _add_whole(parts: Parts, part: object) -> None:
    if len(parts) >= MAX_REPLY_PARTS:
        raise ModelError(f"The reply has more than {MAX_REPLY_PARTS:,} parts.", "refused")
    if type(part) is ToolCall:
        parts.append(ToolCall(scrub(part.id or ""), scrub(part.name), storable(part.arguments)))
    elif type(part) is Sealed:
        parts.append(Sealed(scrub(part.origin), scrub(part.data)))
    else:
        raise TypeError(f"a model yields Text, Thinking, ToolCall or Usage, not {part!r:.80}")


def storable(arguments: dict[str, Any] | str) -> dict[str, Any] | str:
    """Arguments that cannot be kept as an object are kept as text, and fail that one call."""
    try:
        plain = plain_json(arguments)
    except ValueError:
        plain = None
    if isinstance(plain, dict | str):
        return plain
    import json

    try:
        return json.dumps(arguments, default=repr)
    except (ValueError, TypeError, RecursionError):
        return "(arguments that are not JSON)"


def _named_calls(parts: Parts, run_id: str, turn: int) -> list[ToolCall]:
    """Give a new id to each call that has none, or that repeats one of its turn."""
    calls: dict[str, ToolCall] = {}
    for place, part in enumerate(parts):
        if isinstance(part, ToolCall):
            if not part.id or part.id in calls:
                parts[place] = part = replace(part, id=f"call_{run_id[-12:]}_{turn}_{place}")
            calls[part.id] = part
    return list(calls.values())


def _counts(usage: Usage) -> tuple[int, int, int, int]:
    return (
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
    )


def _priced(seat: Seat, usage: Usage) -> Usage:
    counts = _counts(usage)
    if not all(type(count) is int and 0 <= count <= MAX_TOKENS_PER_CALL for count in counts):
        raise ModelError(f"The model reported impossible usage: {usage}.")
    cents = seat.model.cents(usage)
    if cents is not None and not (math.isfinite(cents) and 0 <= cents <= MAX_CENTS_PER_CALL):
        raise ModelError(f"The model reported an impossible cost: {cents} cents.")
    return Usage(*counts, None if cents is None else float(cents))


def _unreported(seat: Seat) -> Usage:
    """A call whose usage nobody reported has an unknown cost, unless the model is free."""
    return Usage(cost_cents=0.0 if getattr(seat.model.model, "free", False) else None)
