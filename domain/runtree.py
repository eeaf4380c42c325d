"""How runs descend from each other."""

from collections.abc import Iterable

from msgspec import Struct

from callboard.domain.runlog import AgentRunLog


class RunTree(Struct, frozen=True):
    """`attempts` are the recoveries and retries that followed the first run, oldest first."""

    log: AgentRunLog
    subagents: "list[RunTree]" = []
    attempts: "list[RunTree]" = []


def run_tree(oldest_first: Iterable[AgentRunLog], run_id: str) -> RunTree:
    """The whole tree that has this run in it, from the logs of its conversation."""
    nodes: dict[str, RunTree] = {}
    first_attempts: dict[str, RunTree] = {}
    roots: dict[str, RunTree] = {}
    for log in oldest_first:
        node = nodes[log.id] = first_attempts[log.id] = roots[log.id] = RunTree(log)
        if log.parent_run_id in nodes:
            first = first_attempts[log.id] = first_attempts[log.parent_run_id]
            first.attempts.append(node)
            roots[log.id] = roots[log.parent_run_id]
        elif log.spawned_by_run_id in nodes:
            nodes[log.spawned_by_run_id].subagents.append(node)
            roots[log.id] = roots[log.spawned_by_run_id]
    return roots[run_id]
