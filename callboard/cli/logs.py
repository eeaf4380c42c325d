"""Run logs in words: an outcome, a table, a tree."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Final

from msgspec.structs import asdict

from callboard.cli.screen import Screen
from callboard.cli.text import one_line
from callboard.domain.runlog import AgentRunLog
from callboard.domain.runtree import RunTree, run_tree
from callboard.domain.text import counted

_ENDINGS: Final[dict[str | None, str]] = {
    "stopped": "stopped",
    "shutdown": "shut down",
    "crash": "lost",
    "costCap": "cost cap reached",
    "watchdog": "stalled",
}


def dollars(cents: float | None) -> str:
    if cents is None:
        return "cost unknown"
    return f"${cents / 100:,.{4 if 0 < cents < 100 else 2}f}"


def outcome(log: AgentRunLog) -> str:
    if not log.closed:
        return log.status if log.liveness in ("alive", "productive") else log.liveness
    if log.liveness == "empty":
        return "completed but empty"
    return "delivered" if log.delivered else _ENDINGS.get(log.stop_reason, "failed")


def colour(log: AgentRunLog) -> str:
    if not log.closed:
        return "cyan"
    return "green" if log.delivered else "red" if log.status == "error" else "yellow"


def totals(log: AgentRunLog) -> str:
    sent = log.input_tokens + log.cache_read_tokens + log.cache_write_tokens
    parts = [counted(log.turns, "turn")]
    if sent or log.output_tokens:
        parts.append(f"{sent:,} tokens in, {log.output_tokens:,} out")
    parts.append(dollars(log.cost_cents))
    if log.ended_at is not None:
        parts.append(f"{(log.ended_at - log.started_at).total_seconds():,.1f} s")
    return " · ".join(parts)


def print_fields(screen: Screen, log: AgentRunLog) -> None:
    screen.line(f"{'outcome':<21}{outcome(log)}", fg=colour(log), bold=True)
    for name, value in asdict(log).items():
        if name == "cost_cents":
            name, value = "cost", dollars(value)
        if value is not None and value != "":
            text = _local(value) if isinstance(value, datetime) else str(value)
            screen.line(f"{name:<21}{one_line(text, 300)}")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def print_table(screen: Screen, logs: Sequence[AgentRunLog]) -> None:
    rows = [("RUN", "STARTED", "OUTCOME", "TURNS", "COST", "CONVERSATION", "MODEL")]
    rows += [
        (
            log.id,
            _local(log.started_at)[:-3],
            outcome(log),
            str(log.turns),
            dollars(log.cost_cents).removeprefix("cost "),
            one_line(log.conversation, 40),
            one_line(log.model or "", 60),
        )
        for log in logs
    ]
    lines = aligned(rows)
    screen.line(lines[0], bold=True)
    for log, line in zip(logs, lines[1:], strict=True):
        screen.line(line, fg=None if log.delivered else colour(log))


def branches(
    first_attempts: Sequence[RunTree], stem: str = ""
) -> Iterator[tuple[str, AgentRunLog]]:
    """Each run with the lines that lead to it. Later attempts stand beside the first."""
    nodes = [node for first in first_attempts for node in (first, *first.attempts)]
    for node in nodes:
        last = node is nodes[-1]
        yield stem + ("└─ " if last else "├─ "), node.log
        yield from branches(node.subagents, stem + ("   " if last else "│  "))


def print_tree(screen: Screen, logs: Iterable[AgentRunLog], run_id: str) -> None:
    for branch, log in branches([run_tree(logs, run_id)]):
        about = [f"subagent {one_line(log.agent, 40)}"] if log.spawned_by_run_id else []
        about += [f"attempt {log.attempt}"] if log.attempt else []
        screen.write(f"{branch}{log.id}  ", bold=log.id == run_id)
        screen.write(outcome(log), fg=colour(log), bold=True)
        screen.write(" · ".join(["", *about, totals(log)]) + "\n", dim=True)


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
