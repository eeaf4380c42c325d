"""A plan, findings, a proposal or a typed output, as a person reads them."""

from typing import Any, Final, get_args

import msgspec

from callboard.cli.logs import dollars
from callboard.cli.screen import Screen
from callboard.cli.text import one_line
from callboard.domain.deliverables import Severity
from callboard.domain.runlog import AgentRunLog
from callboard.domain.text import counted

HANDED_IN: Final = ("submit_plan", "add_finding", "propose_orchestration", "submit_output")


def print_deliverable(screen: Screen, log: AgentRunLog) -> None:
    if log.output is not None:
        screen.line()
        printers = {"plan": _plan, "review": _findings, "orchestrate": _proposal}
        printers.get(log.mode, _value)(screen, msgspec.to_builtins(log.output))


def _plan(screen: Screen, plan: Any) -> None:
    screen.line(f"Plan: {one_line(plan['goal'])}", bold=True)
    for step in plan["steps"]:
        _item(screen, f"{step['id']}. {step['description']}{_after(step)}")


def _findings(screen: Screen, review: Any) -> None:
    findings = review["findings"]
    screen.line(counted(len(findings), "finding"), bold=True)
    rated = [{"severity": "major"} | each for each in findings]
    for finding in sorted(rated, key=lambda each: get_args(Severity).index(each["severity"])):
        place = ":".join(str(finding[key]) for key in ("path", "line") if finding.get(key))
        head = " ".join(filter(None, [f"[{finding['severity']}]", place, finding["summary"]]))
        _item(screen, f"{head}\n{finding.get('detail', '')}")


def _proposal(screen: Screen, proposal: Any) -> None:
    screen.line(f"Proposal: {one_line(proposal['goal'])}", bold=True)
    screen.line(f"Budget: {dollars(float(proposal['budget_cents']))}")
    screen.line("Roles")
    for role in proposal["roles"]:
        _item(screen, f"{role['name']}: {role['duty']}")
    screen.line("Tickets")
    for ticket in proposal["tickets"]:
        part = f" (part of {ticket['parent']})" if ticket.get("parent") else ""
        head = f"{ticket['id']}. {ticket['title']} [{ticket['role']}]{part}{_after(ticket)}"
        _item(screen, f"{head}\n{ticket.get('description', '')}")


def _value(screen: Screen, value: Any) -> None:
    screen.line("Output", bold=True)
    screen.line(msgspec.json.format(msgspec.json.encode(value)).decode(), "  ")


def _after(item: Any) -> str:
    return f" (after {', '.join(item['depends_on'])})" if item.get("depends_on") else ""


def _item(screen: Screen, text: str) -> None:
    first, _, rest = text.strip().partition("\n")
    screen.line(first, "  ")
    if rest:
        screen.line(rest, "      ", dim=True)
