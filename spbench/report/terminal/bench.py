"""A user's matrix and its measurements, as text 80 columns wide and as JSON."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from ...history import units
from ...history.text import printable
from ...matrices.structure import Structure
from ...stats.noise import NOISY
from ...suite.bench.advice import LEAST_GAP, advise, noise
from ...suite.bench.session import Measured, Result
from ...suite.bench.subject import UserMatrix

_WIDTH = 80
_MAX_REASON = 190
_HEADINGS = ("time", "noise", "vs best", "peak", "compile", "prepare")
_SYMMETRIES = {
    "pattern": "the pattern is symmetric, but not the values",
    "rectangular": "none: not square",
}


def render_structure(name: str, subject: UserMatrix) -> str:
    values = " ".join([f"Measured as {subject.dtype}.", *subject.notes])
    facts = [*_facts(subject.structure), ("Values", values)]
    return "\n".join([_wrap(name), *(_wrap(text, f"  {label:<12}") for label, text in facts)])


def render_measured(name: str, measured: Measured) -> str:
    device = measured.device
    threads = f", {device['threads']} threads" if device["platform"] == "cpu" else ""
    lines = ["", _wrap(f"On {device['device']}{threads}, with JAX {device['jax']}")]
    for operation, results in measured.results.items():
        lines += ["", f"{operation.title} ({operation.name})", _row("", _HEADINGS)]
        lines += _table(results)
    lines += ["", _wrap(_noise_note(measured)), "", _wrap(f"Advice for {name}")]
    for operation, results in measured.results.items():
        lines += [f"  {operation.title}", _wrap(advise(results).text, "    ")]
    return "\n".join(lines)


def as_json(name: str, subject: UserMatrix, measured: Measured) -> dict[str, object]:
    cases = [
        {
            "case": operation.name,
            "results": [asdict(r) | {"noise": noise(r) if r.samples else None} for r in results],
            "advice": asdict(advise(results)),
        }
        for operation, results in measured.results.items()
    ]
    return {
        "matrix": name,
        "dtype": subject.dtype,
        "notes": subject.notes,
        "structure": asdict(subject.structure),
        "device": measured.device,
        "cases": cases,
    }


def _facts(s: Structure) -> Iterator[tuple[str, str]]:
    zeros = f"; {s.stored_zeros:,} are stored zeros" if s.stored_zeros else ""
    yield "Shape", f"{s.rows:,} x {s.cols:,}"
    yield "Entries", f"{s.entries:,}, a density of {100 * s.density:.3g}%{zeros}"
    middle = f"median {s.median_row:,.10g}, mean {s.entries / s.rows:,.1f}"
    yield "Row length", f"{s.shortest_row:,} to {s.longest_row:,}; {middle}"
    yield "Skew", f"the longest row is {units.ratio(s.skew)} the mean"
    yield "Empty", f"{s.empty_rows:,} of the rows, {s.empty_cols:,} of the columns"
    yield "Bandwidth", f"{s.bandwidth:,}"
    yield "Symmetry", _SYMMETRIES.get(s.symmetry, s.symmetry)
    yield "Block fill", ", ".join(f"{fill:.0%} of {n}x{n}" for n, fill in s.block_fill.items())


def _table(results: Sequence[Result]) -> Iterator[str]:
    timed = sorted(((r.time, r) for r in results if r.time), key=lambda pair: pair[0])
    for time, result in timed:
        cells = [units.seconds(time), f"{noise(result):.1%}", units.ratio(time / timed[0][0])]
        cells.append("-" if result.peak_bytes is None else units.size(result.peak_bytes))
        cells += [units.seconds(s) if s else "-" for s in (result.compile, result.prepare)]
        yield _row(result.impl, cells)
    untimed = {r.impl: f"{r.status}: {r.reason}" for r in results if not r.time}
    if not timed and len(set(untimed.values())) == 1:
        untimed = {"all": untimed[results[0].impl]}
    for impl, why in untimed.items():
        yield _wrap(textwrap.shorten(why, _MAX_REASON, placeholder=" ..."), f"  {impl:<12}")


def _noise_note(measured: Measured) -> str:
    text = (
        "Every time is of a result that matched the reference. Noise is the median deviation of "
        f"the samples. A gap under {LEAST_GAP:.0%}, or under twice the two noises added, is a tie."
    )
    noises = [noise(r) for results in measured.results.values() for r in results if r.samples]
    if noisy := sum(value > NOISY for value in noises):
        text += (
            f" Noise is over {NOISY:.0%} in {noisy} of {len(noises)} times: "
            "stop other work and run again for firmer advice."
        )
    return text


def _row(label: str, cells: Sequence[str]) -> str:
    return f"  {label:<9}" + "".join(f"{cell:>11}" for cell in cells)


def _wrap(text: str, lead: str = "") -> str:
    indent = " " * len(lead)
    return textwrap.fill(printable(text), _WIDTH, initial_indent=lead, subsequent_indent=indent)
