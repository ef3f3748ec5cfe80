"""A summary as tables for a terminal or a log, 80 columns wide or more."""

import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from ...history import OURS, units
from ...history.groups import grouped
from ...history.text import printable
from ..cases import BASELINES, CaseSummary, Figures, Mean
from ..summary import Section, Summary
from . import project
from .answer import answer
from .text import SPEEDUP_HEADINGS, STYLES, row, speedup, wrap

_MAX_REASON = 300
_METRICS = {
    "peak_bytes": ("peak", units.size),
    "temp_bytes": ("temp", units.size),
    "compile": ("compile", units.seconds),
    "prepare": ("prepare", units.seconds),
}
_LEGEND = (
    "Speed-ups above 1x are faster than the baseline, and +- is a 95% interval. Native is the "
    "fastest of a plain loop in C, MKL, PyTorch, SciPy and cuSPARSE."
)
_TABLES_LEGEND = (
    " * marks the fastest, and = those that tie for it. Peak is the operation's own peak memory; "
    "temp is XLA's scratch space."
)


def render_summary(summary: Summary, brief: bool = False) -> str:
    """The tables and then the answer, with colour and line width to suit standard output."""
    console = Console()
    width = max(console.width, 80) if console.is_terminal else 100
    title = f"Run {summary.run}, started {summary.started[:16].replace('T', ' ')} UTC"
    legend = _LEGEND if brief else _LEGEND + _TABLES_LEGEND
    if all(section.project for section in summary.sections):
        title, legend = f"{summary.sections[0].project}: {title}", "" if brief else project.LEGEND
    lines = [wrap(title, width, "bold"), wrap(legend, width, "dim")]
    for section in summary.sections:
        lines += [Text(), _place(section, width)]
        if section.project:
            lines += project.project_lines(section, width, brief)
            continue
        lines += [] if brief else _tables(section, width)
        lines += [Text(), *answer(section, width)]
    with console.capture() as capture:
        console.print(Text("\n").join(lines), soft_wrap=True)
    return capture.get()


def _place(section: Section, width: int) -> Text:
    commit = f"Commit {section.commit[:10] or 'unknown'}"
    where = ", ".join(filter(None, (section.machine, section.platform, section.lane)))
    edits = " with uncommitted edits" if section.dirty else ""
    return wrap(f"{commit}{edits} on {where or 'an unknown machine'}", width, "bold")


def _tables(section: Section, width: int) -> Iterator[Text]:
    results = [result for case in section.cases for result in case.results]
    backends = " / ".join(sorted({r.backend for r in results if r.impl in OURS and r.backend}))
    settings = section.settings | section.software | {"back end": backends}
    if said := [f"{name.replace('_', ' ')} {value}" for name, value in settings.items() if value]:
        yield wrap(", ".join(said), width)
    names = max([8, *(len(printable(result.impl)) for result in results if result.status == "ok")])
    for case in section.cases:
        yield Text()
        yield from _times(case, names, width)
        yield from _costs(case, names, width)
    if section.means:
        yield Text()
        yield from _means(section.means, names)


def _times(case: CaseSummary, names: int, width: int) -> Iterator[Text]:
    title = wrap(" ".join(filter(None, (case.case, _describe(case.params)))), width, margin="    ")
    title.stylize("bold", 0, len(printable(case.case)))
    yield title
    yield Text(row(f"{'':{names + 2}} {'time':>13}", SPEEDUP_HEADINGS, 12), "dim")
    for result in case.results:
        mark = " " if result.impl not in case.fastest else "=" if case.fastest[1:] else "*"
        name = f"{mark} {printable(result.impl):{names}}"
        if result.status != "ok":
            yield _note(
                name, f"{result.status}: {result.reason}", width, STYLES.get(result.status, "dim")
            )
            continue
        cells = [speedup(result.speedup.get(b), result.speedup_interval.get(b)) for b in BASELINES]
        yield Text(row(f"{name} {_time(result):>13}", cells, 12), "green" if mark == "*" else "")


def _time(result: Figures) -> str:
    if "time" not in result.metrics:
        return "-"
    return units.time(result.metrics["time"], result.interval if result.time else None)


def _costs(case: CaseSummary, names: int, width: int) -> Iterator[Text]:
    results = [r for r in case.results if r.metrics.keys() - {"time"} or r.missing]
    if results:
        yield Text(row(" " * (names + 3), [name for name, _ in _METRICS.values()], 12), "dim")
    for result in results:
        found, name = result.metrics, f"  {printable(result.impl):{names}} "
        cells = [show(found[m]) if m in found else "-" for m, (_, show) in _METRICS.items()]
        yield Text(row(name, cells, 12))
        for metric in sorted(found.keys() - {"time", *_METRICS}):
            figure = units.figure(found[metric], result.units[metric])
            yield _note(" " * len(name), f"{metric}: {figure}", width, "")
        for reason, metrics in grouped(result.missing, result.missing.get).items():
            absent = ", ".join(_METRICS[m][0] if m in _METRICS else m for m in metrics)
            yield _note(" " * len(name), f"{absent}: {reason}", width, "dim")


def _describe(params: dict[str, object]) -> str:
    rows, cols, entries = (params.get(key) for key in ("rows", "cols", "nnz"))
    facts = []
    if isinstance(rows, int) and isinstance(cols, int):
        facts.append(f"{rows:,} x {cols:,}")
    if isinstance(entries, int):
        facts.append(f"{entries:,} entries")
    if params.get("dtype"):
        facts.append(str(params["dtype"]))
    return f"({', '.join(facts)})" if facts else ""


def _means(means: list[Mean], names: int) -> Iterator[Text]:
    yield Text("Geometric-mean speed-ups, with the number of cases that both sides ran", "bold")
    yield Text(row(" " * (names + 2), SPEEDUP_HEADINGS, 15), "dim")
    for operation, of_operation in grouped(means, lambda mean: mean.operation).items():
        yield Text(printable(operation))
        for impl, of_impl in grouped(of_operation, lambda mean: mean.impl).items():
            found = {m.baseline: f"{speedup(m.speedup, m.interval)} {m.cases:2}" for m in of_impl}
            cells = [found.get(name, "-") for name in BASELINES]
            name = f"  {printable(impl):{names}}"
            yield Text(row(name, cells, 15), "bold" if impl in OURS else "")


def _note(name: str, note: str, width: int, style: str) -> Text:
    if len(note) > _MAX_REASON:
        note = note[:_MAX_REASON] + "... (--json has the rest)"
    indent = len(name) + 1
    lines = textwrap.wrap(printable(note), max(width - indent, 20), break_on_hyphens=False)
    return Text(f"{name} " + f"\n{' ' * indent}".join(lines), style)
