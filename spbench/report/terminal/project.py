"""A run of another project's suite, as one table."""

from collections.abc import Iterator

from rich.text import Text

from ...history import units
from ...history.text import printable
from ..summary import Section
from .answer import faults
from .text import STYLES, row, wrap

LEGEND = (
    "+- is a 95% interval. Compile is paid once, and trace is its first part. Peak is the rise in "
    "memory during a call, and temp is XLA's scratch space. * marks a case's fastest "
    "implementation, and = a tie for it."
)
_COSTS = ("compile", "trace", "import", "peak_bytes", "temp_bytes", "prepare", "value")


def project_lines(section: Section, width: int, brief: bool) -> Iterator[Text]:
    results = [result for case in section.cases for result in case.results]
    names = max(len(printable(result.impl)) for result in results)
    shown = [metric for metric in _COSTS if any(metric in result.metrics for result in results)]
    if not brief:
        yield Text(
            row(f"{'':{names + 2}} {'time':>15}", [m.partition("_")[0] for m in shown], 11), "dim"
        )
    for case in () if brief else section.cases:
        yield wrap(case.case, width, "bold")
        for result in case.results:
            mark = " " if result.impl not in case.fastest else "=" if case.fastest[1:] else "*"
            name, found = f"{mark} {printable(result.impl):{names}}", result.metrics
            if result.status != "ok":
                reason = printable(f"{result.status}: {result.reason}")
                yield Text(f"{name} {reason}", STYLES.get(result.status, "dim"))
                continue
            time = units.time(result.time, result.interval) if result.time else "-"
            cells = [units.figure(found[m], result.units[m]) if m in found else "-" for m in shown]
            yield Text(row(f"{name} {time:>15}", cells, 11))
    yield Text()
    for case in section.cases:
        for result in (result for result in case.results if result.recompiles):
            yield wrap(f"{case.case} {result.recompiles}", width, "yellow", margin="  ")
    yield from faults(section, width)
