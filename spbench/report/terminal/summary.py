"""A summary as tables for a terminal or a log, 80 columns wide or more."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from ...history import units
from ...history.groups import grouped
from ...history.text import printable
from ...stats.noise import NOISY
from ..summary import BASELINES, OURS, CaseSummary, Figures, Mean, Section, Summary

_MAX_REASON = 300
_STYLES = {"wrong": "bold red", "failed": "red"}
_METRICS = {
    "peak_bytes": ("peak", units.size),
    "temp_bytes": ("temp", units.size),
    "compile": ("compile", units.seconds),
    "prepare": ("prepare", units.seconds),
}
_HEADINGS = ("time", "noise", "vs dense", "vs BCOO", *(name for name, _ in _METRICS.values()))
_WIDTHS = (7, 5, 8, 8, 8, 8, 7, 7)
_LEGEND = (
    "Speed-ups above 1x are faster than the baseline, and * marks the fastest. Noise is the "
    "median deviation of the time's samples. Peak is the operation's own peak memory; temp is "
    "XLA's scratch space."
)


def render_summary(summary: Summary) -> str:
    """The tables, with colour and line width to suit standard output."""
    console = Console()
    width = max(console.width, 80) if console.is_terminal else 100
    title = f"Run {summary.run}, started {summary.started[:16].replace('T', ' ')} UTC"
    lines = [_wrap(title, width, "bold"), _wrap(_LEGEND, width, "dim")]
    for section in summary.sections:
        lines += _section(section, width)
    with console.capture() as capture:
        console.print(Text("\n").join(lines), soft_wrap=True)
    return capture.get()


def _section(section: Section, width: int) -> Iterator[Text]:
    commit = f"Commit {section.commit[:10] or 'unknown'}"
    where = ", ".join(filter(None, (section.machine, section.platform, section.lane)))
    edits = " with uncommitted edits" if section.dirty else ""
    results = [result for case in section.cases for result in case.results]
    settings = ", ".join(f"{name} {value}" for name, value in section.settings.items())
    backends = " / ".join(sorted({r.backend for r in results if r.impl in OURS and r.backend}))
    yield Text()
    yield _wrap(f"{commit}{edits} on {where or 'an unknown machine'}", width, "bold")
    if settings or backends:
        yield _wrap(", ".join(filter(None, (settings, backends and f"back end {backends}"))), width)

    names = max(8, *(len(printable(result.impl)) for result in results))
    for case in section.cases:
        yield Text()
        yield from _case(case, names, width)
    if section.means:
        yield Text()
        yield from _means(section.means, names)
    yield Text()
    yield from _verdict(section, results, width)


def _case(case: CaseSummary, names: int, width: int) -> Iterator[Text]:
    title = _wrap(" ".join(filter(None, (case.case, _describe(case.params)))), width, margin="    ")
    title.stylize("bold", 0, len(printable(case.case)))
    yield title
    yield Text(_row(" " * (names + 2), _HEADINGS, _WIDTHS), "dim")
    times = [result.metrics["time"] for result in case.results if "time" in result.metrics]
    for result in case.results:
        fastest = len(times) > 1 and result.metrics.get("time") == min(times)
        name = f"{'*' if fastest else ' '} {printable(result.impl):{names}}"
        if result.status == "ok":
            yield Text(_row(name, _cells(result), _WIDTHS), "green" if fastest else "")
            for metric in sorted(result.metrics.keys() - {"time", *_METRICS}):
                figure = units.figure(result.metrics[metric], result.units[metric])
                yield _note(" " * len(name), f"{metric}: {figure}", width, "")
            for reason, metrics in grouped(result.missing, result.missing.get).items():
                absent = ", ".join(_METRICS[m][0] if m in _METRICS else m for m in metrics)
                yield _note(" " * len(name), f"{absent}: {reason}", width, "dim")
        else:
            style = _STYLES.get(result.status, "dim")
            yield _note(name, f"{result.status}: {result.reason}", width, style)


def _cells(result: Figures) -> list[str]:
    metrics, speedup = result.metrics, result.speedup
    return [
        units.seconds(metrics["time"]) if "time" in metrics else "-",
        "-" if result.noise is None else f"{result.noise:.{int(result.noise < 0.0995)}%}",
        *(units.ratio(speedup[name]) if name in speedup else "-" for name in BASELINES),
        *(show(metrics[name]) if name in metrics else "-" for name, (_, show) in _METRICS.items()),
    ]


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
    operations = max(len(printable(mean.operation)) for mean in means)
    widths = (10, 5, 10, 5)
    yield Text("Geometric-mean speed-ups, over the cases that both sides ran", "bold")
    headings = ("vs dense", "cases", "vs BCOO", "cases")
    yield Text(_row(" " * (operations + names + 4), headings, widths), "dim")
    for operation, of_operation in grouped(means, lambda mean: mean.operation).items():
        label = printable(operation)
        for impl, of_impl in grouped(of_operation, lambda mean: mean.impl).items():
            found = {m.baseline: (units.ratio(m.speedup), str(m.cases)) for m in of_impl}
            cells = [cell for name in BASELINES for cell in found.get(name, ("-", "-"))]
            name = f"  {label:{operations}}  {printable(impl):{names}}"
            yield Text(_row(name, cells, widths), "bold" if impl in OURS else "")
            label = ""


def _verdict(section: Section, results: list[Figures], width: int) -> Iterator[Text]:
    ok_first = sorted(section.statuses, key=lambda status: (status != "ok", status))
    counts = ", ".join(f"{section.statuses[status]} {status}" for status in ok_first)
    yield _wrap(f"Results: {counts}.", width)
    if noisy := sum((result.noise or 0) > NOISY for result in results):
        advice = "Close other programs and run again before relying on those."
        yield _wrap(f"Noise is over {NOISY:.0%} in {noisy} of the times. {advice}", width, "yellow")
    for status, style in _STYLES.items():
        for case, result in section.ours_with(status):
            yield _wrap(f"{status.upper()}: {result.impl} on {case.case}", width, style)


def _row(name: str, cells: Sequence[str], widths: Sequence[int]) -> str:
    return " ".join([name, *(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))])


def _note(name: str, note: str, width: int, style: str) -> Text:
    if len(note) > _MAX_REASON:
        note = note[:_MAX_REASON] + "... (--json has the rest)"
    indent = len(name) + 1
    lines = textwrap.wrap(printable(note), max(width - indent, 20), break_on_hyphens=False)
    return Text(f"{name} " + f"\n{' ' * indent}".join(lines), style)


def _wrap(text: str, width: int, style: str = "", margin: str = "") -> Text:
    lines = textwrap.wrap(printable(text), width, subsequent_indent=margin, break_on_hyphens=False)
    return Text("\n".join(lines), style)
