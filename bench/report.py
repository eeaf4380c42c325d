"""What a workload found: columns of figures, and targets judged on them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bench.contenders import CONTENDERS, Contender

Column = dict[Contender, float]

AUTOGEN = [contender for contender in CONTENDERS if contender.name == "autogen"]
PYKKA = [contender for contender in CONTENDERS if contender.name == "pykka"]
PEERS = [contender for contender in CONTENDERS if contender.driver and not contender.ours]
DURABLE_PEERS = [contender for contender in PEERS if contender.stores]


def pick(figures: Mapping[Contender, Mapping[str, float]], name: str) -> Column:
    return {contender: own[name] for contender, own in figures.items() if name in own}


def divide(above: Column, below: Column) -> Column:
    return {each: above[each] / below[each] for each in above if below.get(each)}


def against(
    column: Column, rivals: Iterable[Contender], best: Callable[[list[float]], float] = max
) -> Column:
    """Each figure over the best rival's. Empty unless every rival was measured."""
    theirs = [column.get(rival) for rival in rivals]
    return {} if None in theirs else divide(column, dict.fromkeys(column, best(theirs)))


@dataclass
class Report:
    title: str
    contenders: list[Contender]
    columns: dict[str, Column] = field(default_factory=dict)
    targets: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def at_least(self, target: str, column: Column, bound: float) -> None:
        self._judge(f"{target} >= {bound:,g}", column, lambda value: value >= bound)

    def at_most(self, target: str, column: Column, bound: float) -> None:
        self._judge(f"{target} <= {bound:,.3g}", column, lambda value: value <= bound)

    def _judge(self, target: str, column: Column, holds: Callable[[float], bool]) -> None:
        for contender in self.contenders:
            if contender.ours:
                value = column.get(contender)
                verdict = "not measured" if value is None else "met" if holds(value) else "MISSED"
                self.targets.append(
                    {
                        "verdict": verdict,
                        "runtime": contender.name,
                        "value": value,
                        "target": target,
                    }
                )

    def as_json(self) -> dict[str, Any]:
        figures = {
            heading: {contender.name: value for contender, value in column.items()}
            for heading, column in self.columns.items()
        }
        return {
            "title": self.title,
            "figures": figures,
            "targets": self.targets,
            "notes": self.notes,
        }

    def as_text(self) -> str:
        figures = [["", *(contender.name for contender in self.contenders)]]
        for heading, column in self.columns.items():
            if column:
                figures.append([heading, *(number(column.get(c)) for c in self.contenders)])
        verdicts = [
            f"{each['verdict']:12}  {each['runtime']:17}  {number(each['value']):>7}  "
            + each["target"]
            for each in self.targets
        ]
        parts = [[f"## {self.title}"], _aligned(figures), self.notes, verdicts]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _aligned(rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
