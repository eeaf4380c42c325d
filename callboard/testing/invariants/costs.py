"""Money, from the model's bill to the month's spend, and the reactions that count it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from callboard.domain.cost import to_cents, to_nanocents
from callboard.domain.events import Usage
from callboard.domain.published import AgentRunCompleted, BudgetThresholdCrossed, MessageReceived
from callboard.store.catalog import Catalog
from callboard.testing import observations as seen
from callboard.testing.evidence import Evidence


def costs_add_up(evidence: Evidence) -> Iterator[str]:
    """No more is counted than models billed, and no less unless writes were lost."""
    own = {run_id: sum(charges(evidence, run_id)) for run_id in evidence.runs}
    total = dict(own)
    for run_id, run in evidence.runs.items():
        while run.log.spawned_by_run_id in evidence.runs:
            run = evidence.runs[run.log.spawned_by_run_id]
            total[run.log.id] += own[run_id]
    for run_id, run in evidence.runs.items():
        cents = run.log.cost_cents
        if cents is not None and abs(to_nanocents(cents) - total[run_id]) > 1:
            yield f"Run {run_id} says it cost {cents} cents; its calls, {to_cents(total[run_id])}."
    for event in evidence.published:
        if not isinstance(event, AgentRunCompleted):
            continue
        if event.own_nanocents != own.get(event.run_id, event.own_nanocents):
            yield f"Run {event.run_id} was published with another cost than its calls had."

    billed: Counter[tuple[str, str]] = Counter()
    for bill in evidence.all(seen.ModelBilled):
        billed[bill.workspace, bill.conversation] += bill.tokens
    for place, conversation in evidence.by_name.items():
        usages = (e for events in conversation.events.values() for e in events)
        counted = sum(e.input_tokens + e.output_tokens for e in usages if isinstance(e, Usage))
        if counted > billed[place] or (evidence.lossless and counted < billed[place]):
            yield f"In {conversation}, models billed {billed[place]} tokens; {counted} are counted."


def caps_hold(evidence: Evidence) -> Iterator[str]:
    """No model call is paid for once a chain of runs has reached its cap."""
    spent: Counter[str] = Counter()
    for run_id, run in evidence.runs.items():
        for charge in charges(evidence, run_id) if run.cap_nanocents is not None else ():
            if charge and spent[run.chain_id] >= (run.cap_nanocents or 0):
                yield (
                    f"Run {run_id} called its model after spending {to_cents(spent[run.chain_id])} "
                    f"cents, with a cap of {to_cents(run.cap_nanocents or 0)}."
                )
                break
            spent[run.chain_id] += charge
    families: dict[str, list[list[int]]] = defaultdict(list)
    for run_id, run in evidence.runs.items():
        families[evidence.root(run).chain_id].append(charges(evidence, run_id))
    for chain_id, family in families.items():
        before_last = sum(sum(each) - max(each, default=0) for each in family)
        if (cap := evidence.runs[chain_id].cap_nanocents) is not None and before_last > cap:
            yield f"Run {chain_id} and its subagents passed its cap by more than one call each."


def reactions_take_effect_once(evidence: Evidence) -> Iterator[str]:
    completed: Counter[str] = Counter()
    received: Counter[str] = Counter()
    owed: Counter[tuple[str, str, str]] = Counter()
    crossed: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for event in evidence.published:
        if isinstance(event, AgentRunCompleted):
            completed[event.run_id] += 1
            owed[event.workspace, event.agent, f"{event.at:%Y-%m}"] += event.own_nanocents
        elif isinstance(event, MessageReceived):
            received[event.run_id] += 1
            if not completed[event.run_id]:
                yield f"The reply of run {event.run_id} was published before its completion."
        elif isinstance(event, BudgetThresholdCrossed):
            crossed[event.workspace, event.agent, event.month].append(event.threshold)
    replied = {m.run_id for each in evidence.conversations.values() for m in each.messages}
    for run_id in evidence.runs:
        if (completed[run_id], received[run_id]) != (1, run_id in replied):
            yield (
                f"Run {run_id} was published as completed {completed[run_id]} times, "
                f"and its reply {received[run_id]} times."
            )
    for (workspace, agent, month), nanocents in owed.items():
        spend = Catalog(evidence.store, workspace).spend(agent, month)
        if spend.nanocents != nanocents:
            yield (
                f"The runs of {agent} cost {to_cents(nanocents)} cents in {month}, "
                f"but its spend is {to_cents(spend.nanocents)}."
            )
        told = crossed[workspace, agent, month]
        if len(set(told)) < len(told) or told != [each.threshold for each in spend.incidents]:
            yield f"In {month}, {agent} was said to cross {told}, with {spend.incidents}."


def charges(evidence: Evidence, run_id: str) -> list[int]:
    events = evidence.events[run_id]
    return [to_nanocents(each.cost_cents or 0) for each in events if isinstance(each, Usage)]
