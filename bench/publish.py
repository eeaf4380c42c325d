"""Put saved results into the docs: `python -m bench.publish [RESULTS.json ...]`.

A later file's workloads replace an earlier one's.
"""

import json
import re
import sys
from pathlib import Path
from xml.sax.saxutils import escape

from bench.contenders import HOME
from bench.report import number

DOCS = HOME.parent / "docs"
FIGURES = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
FIRST = ["standard", "long", "parked", "streams", "kernel", "imports"]
# Each panel is the first figure of a workload whose heading has these words.
PANELS = [
    ("standard", "runs/s", "Standard run: runs a second (more is better)"),
    ("long", "ms/turn at 500", "Long run: ms a turn at 500 turns (less is better)"),
    ("parked", "KB/run at 1,000", "Parked: KB for each run (less is better)"),
    ("streams", "most streams", "Live streams delivered in time (more is better)"),
]
SHOWN_PACKAGES = {
    "callboard-trio": ["anyio", "trio", "lmdb", "msgspec"],
    "autogen": ["autogen-agentchat"],
    "langgraph": ["langgraph", "langgraph-checkpoint-sqlite"],
    "pydantic-ai": ["pydantic-ai-slim"],
}


def table(rows: list[list[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def setting(results: dict) -> str:
    machine = results["machine"]
    rows = [["Runtime", "Versions", "Stores"]]
    for name, runtime in results["runtimes"].items():
        versions = runtime["versions"]
        shown = [each for each in SHOWN_PACKAGES.get(name, [name]) if each in versions]
        if shown:
            listed = ", ".join(f"{each} {versions[each]}" for each in shown)
            rows.append([name.removesuffix("-trio"), listed, runtime["stores"]])
    return (
        f"Measured on {results['started_at'][:10]} with {machine['python']}, on {machine['cores']} "
        f"cores ({machine['processor']}), {machine['memory_bytes'] / 2**30:.0f} GiB and "
        f"{machine['file_system']}.\n\n{table(rows)}"
    )


def section(name: str, report: dict) -> str:
    figures = {heading: column for heading, column in report["figures"].items() if column}
    runtimes = list(dict.fromkeys(each for column in figures.values() for each in column))
    rows = [[f"`make bench ARGS={name}`", *runtimes]]
    rows += [[h, *(number(column.get(each)) for each in runtimes)] for h, column in figures.items()]
    verdicts: dict[str, list[str]] = {}
    for each in report["targets"]:
        verdict = "**missed**" if each["verdict"] == "MISSED" else each["verdict"]
        backend = each["runtime"].removeprefix("callboard-")
        verdicts.setdefault(each["target"], []).append(
            f"{verdict} on {backend} ({number(each['value'])})"
        )
    targets = "\n".join(f"- Target: {target}: {', '.join(v)}." for target, v in verdicts.items())
    parts = [f"### {report['title']}", table(rows), targets, " ".join(report["notes"])]
    return "\n\n".join(filter(None, parts))


def chart(workloads: dict) -> str:
    shapes, width, height = [], 430, 165
    for place, (name, words, title) in enumerate(PANELS):
        column = next(c for heading, c in workloads[name]["figures"].items() if words in heading)
        left, top = place % 2 * width + 12, place // 2 * height + 22
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{escape(title)}</text>')
        for row, (runtime, value) in enumerate(column.items(), 1):
            y, length = top + 21 * row, 230 * value / max(column.values())
            colour = "#1f6feb" if runtime.startswith("callboard") else "#8c959f"
            shapes += [
                f'<text x="{left}" y="{y}">{escape(runtime)}</text>',
                f'<rect x="{left + 120}" y="{y - 12}" width="{length:.1f}" height="15" '
                f'fill="{colour}"/>',
                f'<text x="{left + 126 + length:.1f}" y="{y}">{number(value)}</text>',
            ]
    size = f'width="{2 * width}" height="{2 * height}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def main(*paths: str) -> None:
    saved = [json.loads(Path(each).read_text()) for each in paths or [HOME / "results/latest.json"]]
    if any(results["quick"] for results in saved):
        sys.exit("Figures from --quick are too rough to publish.")
    workloads = {name: report for results in saved for name, report in results["workloads"].items()}
    order = dict.fromkeys([*FIRST, *sorted(workloads)])
    text = "\n\n".join([setting(saved[0]), *(section(name, workloads[name]) for name in order)])
    page = DOCS / "benchmarks.md"
    page.write_text(FIGURES.sub(lambda _: f"\n{text}\n\n", page.read_text()))
    (DOCS / "benchmarks.svg").write_text(chart(workloads))


if __name__ == "__main__":
    main(*sys.argv[1:])
