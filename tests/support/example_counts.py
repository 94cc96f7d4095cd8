"""A plugin that adds up the examples which hypothesis has passed, by file.

Those that a strategy or `assume` threw away do not count.
"""

import re
from collections import Counter

from hypothesis import settings


def pytest_terminal_summary(terminalreporter):
    if settings().derandomize:
        return
    counts = Counter()
    for reports in terminalreporter.stats.values():
        for report in reports:
            # Hypothesis's own plugin puts its statistics there, and xdist passes them on.
            for count in re.findall(r"(\d+) passing", getattr(report, "_hypothesis_stats", "")):
                counts[report.nodeid.partition("::")[0]] += int(count)
    terminalreporter.section("examples")
    for path, count in [*sorted(counts.items()), ("in all", counts.total())]:
        terminalreporter.write_line(f"{count:>9,}  {path}")
