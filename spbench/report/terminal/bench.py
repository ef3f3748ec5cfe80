"""A user's matrix and its measurements, as text 80 columns wide and as JSON.

The JSON has times in seconds and sizes in bytes, and null for what was not measured.

- `matrices[]`: `matrix`, `dtype`, `notes`, `structure`, `device` with its `software`, and `cases`.
- `cases[].results[]`: `impl`, `status`, `reason`, `backend`, `time`, its `interval`, `by_process`,
  `samples`, `noise`, `busy`, `compile`, `prepare`, `temp_bytes`, `peak_bytes`, and
  `time_keeping_memory`, with an allocator that keeps what is freed.
- `cases[].advice`: `text`, `use`, `tied`, `runner_up`, `speedup` over the runner-up with its
  `speedup_interval`, and `prepare_pays_after_calls`.
- `errors[]`: `matrix` and `error`, for each that could not be read or measured.
"""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from ...advice.bench.advice import advise, noise
from ...advice.bench.session import Measured, Result
from ...advice.bench.subject import UserMatrix
from ...history import units
from ...history.text import printable
from ...matrices.structure import Structure
from ...stats.noise import BUSY, BUSY_REMEDY
from ...stats.winners import lead
from .text import speedup

_WIDTH = 80
_MAX_REASON = 190
_HEADINGS = ("time", "vs best", "peak", "compile", "prepare")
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
        behind = lead(timed[0][1], result)
        cells = [units.time(time, result.interval)]
        cells.append("-" if result is timed[0][1] else speedup(behind.value, behind.interval))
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
        "Every time is of a result that matched the reference. +- is a 95% interval, from fresh "
        "processes with a plain script's allocator, in which the implementations took turns."
    )
    results = [result for found in measured.results.values() for result in found if result.time]
    if alone := sum(len(result.by_process) == 1 for result in results):
        text += (
            f" {alone} of the times are from one process, so their intervals assume the usual "
            "noise: raise --budget."
        )
    if (busy := max((result.busy or 0 for result in results), default=0)) > BUSY:
        text += (
            f" The machine was busy: other work took up to {busy:.0%} of its cores. {BUSY_REMEDY}"
        )
    return text


def _row(label: str, cells: Sequence[str]) -> str:
    return f"  {label:<9}" + "".join(map(str.rjust, cells, (17, 16, 12, 11, 11)))


def _wrap(text: str, lead: str = "") -> str:
    indent = " " * len(lead)
    return textwrap.fill(printable(text), _WIDTH, initial_indent=lead, subsequent_indent=indent)
