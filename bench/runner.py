"""Takes measurements, one process at a time."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from bench.contenders import HOME, Contender

TIME_LIMIT_S = 300

Figures = dict[str, float]


@dataclass
class Bench:
    """One run of the benchmarks. A measurement that fails has no figures, and joins `failures`."""

    contenders: Sequence[Contender]
    data: Path
    rounds: int
    quick: bool
    samples: list[dict[str, Any]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def agent_runtimes(self) -> list[Contender]:
        return [contender for contender in self.contenders if contender.driver]

    def probe(
        self, workload: str, contender: Contender, driver: str | None = None, **arguments: object
    ) -> Figures:
        """Await `probe(driver, data, **arguments)` of the workload's module, in a new process."""
        with TemporaryDirectory(dir=self.data) as data:
            job = {
                "workload": workload,
                "driver": driver or contender.driver,
                "backend": contender.backend,
                "data": data,
                "arguments": arguments,
            }
            what = " ".join([workload, *(f"{key}={value}" for key, value in arguments.items())])
            return self.python(what, contender, "-m", "bench.probe", json.dumps(job))

    def python(self, what: str, contender: Contender, *arguments: str) -> Figures:
        """Run the contender's interpreter, whose last line of output is the figures as JSON."""
        label = f"{what.removeprefix('bench.workloads.')}: {contender.name}"
        print(label, file=sys.stderr)
        try:
            done = subprocess.run(
                [contender.python, *arguments],
                cwd=HOME.parent,
                # No key, proxy or tracing setting of the user's reaches a runtime.
                env={name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ},
                stdout=subprocess.PIPE,
                timeout=TIME_LIMIT_S,
                check=True,
            )
        except subprocess.TimeoutExpired:
            self.failures.append(f"{label} took more than {TIME_LIMIT_S} s")
            return {}
        except subprocess.CalledProcessError as error:
            self.failures.append(f"{label} exited with status {error.returncode}")
            return {}
        figures = json.loads(done.stdout.splitlines()[-1])
        self.samples.append({"measurement": label, **figures})
        return figures

    def in_rounds(
        self,
        contenders: Sequence[Contender],
        measure: Callable[[Contender], Figures],
        rounds: int | None = None,
    ) -> dict[Contender, list[Figures]]:
        """Measure each in turn, round after round, so that a noisy spell falls on them all.

        A contender that fails in any round is left out.
        """
        taken: dict[Contender, list[Figures]] = {contender: [] for contender in contenders}
        for _ in range(rounds or self.rounds):
            for contender in list(taken):
                if figures := measure(contender):
                    taken[contender].append(figures)
                else:
                    del taken[contender]
        return taken

    def medians(
        self,
        contenders: Sequence[Contender],
        measure: Callable[[Contender], Figures],
        rounds: int | None = None,
    ) -> dict[Contender, Figures]:
        return summarise(self.in_rounds(contenders, measure, rounds), median)


def summarise(
    taken: dict[Contender, list[Figures]], choose: Callable[[Iterable[float]], float]
) -> dict[Contender, Figures]:
    """One value for each figure, such as its median over the rounds."""
    return {
        contender: {
            name: choose(sample[name] for sample in samples if name in sample)
            for name in samples[0]
        }
        for contender, samples in taken.items()
    }
