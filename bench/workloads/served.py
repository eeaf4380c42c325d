"""The standard run with Callboard behind HTTP on loopback, and the durable peers in process."""

from bench.report import DURABLE_PEERS, Report, against, pick
from bench.runner import Bench
from bench.workloads import standard


def compare(bench: Bench) -> Report:
    seconds = 0.2 if bench.quick else 2
    contenders = [each for each in bench.agent_runtimes if each.stores]
    figures = bench.medians(
        contenders,
        lambda each: bench.probe(
            standard.__name__, each, "callboard_http" if each.ours else None, seconds=seconds
        ),
    )
    rate = pick(figures, "runs_per_s")
    over_best = against(rate, DURABLE_PEERS)
    report = Report(
        "Standard run over HTTP, beside the durable peers in process",
        contenders,
        {"runs/s": rate, "over the best durable peer": over_best},
        notes=["Callboard's client runs on the backend named, and its server in a second process."],
    )
    report.at_least("runs/s over the best durable peer", over_best, 3)
    return report
