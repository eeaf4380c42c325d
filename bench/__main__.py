"""Measure Callboard beside its peers. Exits 1 if a measurement fails, not if a target is missed."""

import argparse
import json
import pkgutil
import sys
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import psutil

from bench import machine, workloads
from bench.contenders import CONTENDERS, HOME, Contender
from bench.runner import Bench

WORKLOADS = [module.name for module in pkgutil.iter_modules(workloads.__path__)]


def workload(name: str) -> str:
    if name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(WORKLOADS)}")
    return name


def runtimes(names: str) -> list[Contender]:
    chosen: list[Contender] = []
    for name in names.split(","):
        matches = [each for each in CONTENDERS if name in (each.name, each.driver)]
        if not matches:
            known = ", ".join(each.name for each in CONTENDERS)
            raise argparse.ArgumentTypeError(f"{name!r} is not one of callboard, {known}")
        chosen += matches
    return [each for each in CONTENDERS if each in chosen]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", type=workload, help=f"any of {', '.join(WORKLOADS)} (default: all)")
    add("--only", type=runtimes, default=CONTENDERS, help="runtimes, such as callboard,autogen")
    add("--rounds", type=int, help="how many samples each median is of (default: 3)")
    add("--quick", action="store_true", help="small sizes, once: checks the drivers, not speed")
    add("--data", type=Path, default=HOME / ".data", help="a directory on the disk to measure")
    add("--json", type=Path, default=HOME / "results" / "latest.json", help="where to save it all")
    options = parser.parse_args()
    if options.rounds is None:
        options.rounds = 1 if options.quick else 3
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    options.data = options.data.resolve()
    if machine.file_system(options.data) in ("tmpfs", "ramfs"):
        parser.error(f"{options.data} is in memory, where a sync is free; give --data a real disk")
    return options


def main() -> int:
    options = parse_options()
    options.data.mkdir(parents=True, exist_ok=True)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    results = {
        "started_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "quick": options.quick,
        "rounds": options.rounds,
        "machine": machine.describe(options.data),
        "runtimes": {},
        "workloads": {},
    }
    for contender in options.only:
        contender.install()
        stores = contender.stores or "nothing"
        print(f"{contender.name} stores {stores}", flush=True)
        results["runtimes"][contender.name] = {
            "stores": stores,
            "versions": machine.versions(contender),
        }

    bench = Bench(options.only, options.data, options.rounds, options.quick)
    for name in options.workloads or WORKLOADS:
        before = psutil.cpu_times()
        report = import_module(f"bench.workloads.{name}").compare(bench)
        if (stolen := machine.stolen_share(before)) > 0.03:
            report.notes.append(f"The machine's host withheld {stolen:.0%} of the CPU time.")
        print(f"\n{report.as_text()}\n", flush=True)
        results["workloads"][name] = report.as_json()
        results |= {"failures": bench.failures, "samples": bench.samples}
        options.json.write_text(json.dumps(results, indent=2) + "\n")

    for failure in bench.failures:
        print(f"FAILED  {failure}")
    if options.quick:
        print("These figures and verdicts come from --quick, and are too rough to quote.")
    print(f"Saved in {options.json}")
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
