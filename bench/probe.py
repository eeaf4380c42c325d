"""The process of one measurement: `python -m bench.probe JOB`, with the job as JSON."""

import gc
import json
import os
import resource
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import anyio
import psutil


def settle() -> None:
    """Have the full collection that imports and warming up have made due, before timing starts."""
    gc.collect()


def resident_bytes() -> int:
    settle()
    return psutil.Process().memory_info().rss


def finish(figures: Mapping[str, float]) -> NoReturn:
    """Hand the figures over and leave at once, however many runs are still live."""
    print(json.dumps(figures), flush=True)
    os._exit(0)


async def _measure(job: dict) -> NoReturn:
    probe = import_module(job["workload"]).probe
    driver = import_module(f"bench.drivers.{job['driver']}")
    finish(await probe(driver, Path(job["data"]), **job["arguments"]))


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    most_files = 65_536 if most_files == resource.RLIM_INFINITY else most_files
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    job = json.loads(sys.argv[1])
    anyio.run(_measure, job, backend=job["backend"])
