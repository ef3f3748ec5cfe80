"""A comparison or a calibration, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...harness.compare.bisection import Bisection
from ...harness.compare.calibration import POWER, Calibration
from ...harness.compare.releases import ReleaseBisection
from ...history import units
from ...history.comparison import VERDICTS, Comparison, Verdict, explanations
from ...history.groups import grouped
from ...history.regressions.accepted import DEFAULT_FILE, entries_for
from ...history.text import printable
from ...stats import CONFIDENCE
from .progress import render_traces

_MOST_CALM_ROWS, _MOST_EXPLAINED = 20, 6
_WIDEST = 60  # A longer name pushes only its own row aside.


def render_verdicts(result: Comparison) -> str:
    """Every change, and the first of the other run times and of the open questions."""
    shown = [f for f in result.cases if f.metric == "time" or f.verdict != "unchanged" or f.reason]
    shown.sort(
        key=lambda f: (VERDICTS.index(f.verdict), not f.reason or not f.ratio, -(f.low or 0))
    )
    rows: list[tuple[str, ...]] = []
    for verdict, found in grouped(shown, lambda finding: finding.verdict).items():
        most = _MOST_CALM_ROWS if verdict in ("inconclusive", "unchanged") else len(found)
        rows += map(_row, found[:most])
        if found[most:]:
            rows.append((verdict, f"and {len(found) - most} more; --json has them", *[""] * 7))
    heading = _heading(result.confidence)
    counts, entries = Counter(finding.verdict for finding in result.cases), entries_for(result)
    base, head = (f"{side.name(8)} (jax {side.jax})" for side in (result.base, result.head))
    name = f"{printable(result.project)} " * bool(result.project)
    lines = [
        *_table([heading, *rows]),
        *_explanations(result.regressions),
        render_traces((f.case, f.impl, f.trace) for f in result.cases).removesuffix("\n"),
        *[f"If a slowdown is meant, add its entry to {DEFAULT_FILE}, with a reason:\n\n{entries}\n"]
        * bool(entries),
        f"{name}{head} against {base} on {result.machine}, in {result.seconds:.0f} s",
        ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict]),
    ]
    if any(f.evidence == "paired" and f.verdict == "inconclusive" for f in result.cases):
        lines.append("To decide more, raise --budget, narrow --cases, or use a quieter machine.")
    return "\n".join(lines) + "\n"


def render_bisection(found: Bisection) -> str:
    good, bad = found.good[:12], found.bad[:12]
    if found.undecided:
        table = "\n".join(_table([_heading(CONFIDENCE), *map(_row, found.undecided)]))
        return f"{table}\n\nThe two ends could not be judged. Raise --budget, or narrow --cases.\n"
    if not found.candidates:
        return f"Nothing got worse from {good} to {bad}.\n"
    if isinstance(found, ReleaseBisection):
        return "\n".join(_release_lines(found)) + "\n"
    if found.commit:
        lines = [f"The first bad commit is {found.commit}."]
    else:
        skipped = {step.commit: step.reason for step in found.steps if step.outcome == "skipped"}
        lines = ["The evidence gives only a range. The first bad commit is one of:"]
        lines += [f"  {c} {printable(skipped.get(c, ''))}".rstrip() for c in found.candidates]
    heading = _heading(CONFIDENCE)
    lines += ["", *_table([heading, *map(_row, found.findings)]), *_explanations(found.findings)]
    return "\n".join(lines) + "\n"


def _release_lines(found: ReleaseBisection) -> Iterator[str]:
    """All that a bug report needs."""
    word = "broken" if found.findings[0].evidence == "status" else "slow"
    yield f"The first {word} release is jax {found.jax}. The last good one is {found.last_good}."
    if between := found.candidates[:-1]:
        yield f"The change may have come in {' or '.join(between)}, which could not be judged."
    yield from ["", *_table([_heading(CONFIDENCE), *map(_row, found.findings)])]
    yield from _explanations(found.findings)
    if found.steps:
        rows = [(step.commit, step.outcome, step.reason) for step in found.steps]
        yield from ["", *_table([("jax", "outcome", f"against {found.good}"), *rows])]
    yield from ["", printable(f"Measured on {found.system}, with:"), printable(found.command)]


def _explanations(findings: Sequence[Verdict]) -> Iterator[str]:
    for first, others in explanations(findings)[:_MOST_EXPLAINED]:
        yield ""
        yield printable(f"{first.case} {first.impl}{f' and {others} more' * bool(others)}:")
        yield from (f"  {printable(line)}" for line in first.explanation.splitlines())


def render_calibration(result: Calibration) -> str:
    lines = [f"Machine: {result.machine}"]
    if result.identical:
        alarmed = sum(bool(run.alarms) for run in result.identical)
        verdicts: Counter[str] = sum((Counter(run.verdicts) for run in result.identical), Counter())
        lines.append(
            f"False alarms: in {alarmed} of {len(result.identical)} runs of identical code; "
            f"{verdicts['inconclusive']} of {verdicts.total()} verdicts were inconclusive"
        )
    if result.planted:
        kinds = ("slower", "inconclusive", "unchanged", "faster")
        rows = [
            (f"{size * 100:g}%", *(str(counts.get(kind, 0)) for kind in kinds))
            for size, counts in sorted(result.planted.items())
        ]
        smallest = result.smallest_detectable
        lines += ["", *_table([("planted", *kinds), *rows]), ""]
        lines.append(
            f"Smallest slowdown caught at least {POWER:.0%} of the time: "
            + (f"{smallest * 100:g}%" if smallest else "none of these. Raise --budget.")
        )
    return "\n".join(lines) + "\n"


def _heading(confidence: float) -> tuple[str, ...]:
    interval = f"{confidence:.0%} interval"
    return "verdict", "case", "impl", "metric", "base", "head", "ratio", interval, "evidence"


def _row(finding: Verdict) -> tuple[str, ...]:
    has_interval = finding.pairs > 2 and finding.low is not None
    return (
        *(finding.verdict, finding.case, finding.impl, finding.metric),
        *(
            "" if value is None else units.of_metric(value, finding.metric)
            for value in (finding.base, finding.head)
        ),
        "" if finding.ratio is None else f"{finding.ratio:.3f}",
        f"{finding.low:.3f} to {finding.high:.3f}" if has_interval else "",
        finding.reason or finding.basis,
    )


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
