"""The time that a new interpreter takes to import what an agent with a tool needs."""

from bench.contenders import Contender
from bench.report import AUTOGEN, Report, against, pick
from bench.runner import Bench, Figures

# Nothing else is imported first, or it would come free.
PROGRAM = """
from time import perf_counter
began = perf_counter()
{imports}
print('{{"ms": %f}}' % ((perf_counter() - began) * 1e3))
"""


def compare(bench: Bench) -> Report:
    def measure(contender: Contender) -> Figures:
        return bench.python(__name__, contender, "-c", PROGRAM.format(imports=contender.imports))

    # The first import in a checkout compiles it; the median leaves that one out.
    time = pick(bench.medians(bench.agent_runtimes, measure, bench.rounds + 2), "ms")
    over_autogen = against(time, AUTOGEN)
    report = Report("Import", bench.agent_runtimes, {"ms": time, "over autogen": over_autogen})
    report.at_most("import time over autogen", over_autogen, 0.5)
    return report
