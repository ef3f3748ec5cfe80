"""The result of `measure`, and how it prints."""

import html
import math
import textwrap
from collections.abc import Iterator, Mapping

import pandas as pd

from ...harness.race import Measurement
from ...history import units
from ...stats.noise import BUSY, BUSY_REMEDY
from ...stats.winners import fastest, lead
from .program import Program

_FIGURES = ("time", "low", "high", "compile", "temp_bytes", "peak_bytes")


class Measurements(pd.DataFrame):
    """It prints with units. Anything made from it is a plain DataFrame."""

    def __repr__(self) -> str:
        if not self._is_as_measured():
            return super().__repr__()
        notes = (textwrap.fill(note, 100, subsequent_indent="  ") for note in self._notes())
        return "\n".join([self._in_words().to_string(col_space=9), *notes])

    def _repr_html_(self) -> str | None:
        if not self._is_as_measured():
            return super()._repr_html_()
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        return f"{self._in_words().to_html()}{notes}"

    def _is_as_measured(self) -> bool:
        names = list(self.attrs.get("speedups", ()))
        return list(self.columns) == ["status", "reason", *_FIGURES] and list(self.index) == names

    def _in_words(self) -> pd.DataFrame:
        def shown(metric: str) -> list[str]:
            return ["-" if math.isnan(x) else units.of_metric(x, metric) for x in self[metric]]

        rows = zip(self["time"], self["low"], self["high"], strict=True)
        reaches = [
            "" if math.isnan(x) else units.reach(x, (a, b), units.seconds) for x, a, b in rows
        ]
        columns = {"status": list(self["status"]), "time": shown("time"), "95%": reaches}
        if len(self) > 1 and self.attrs["reference"]:
            columns[f"vs {self.attrs['reference']}"] = list(self.attrs["speedups"].values())
        columns |= {m.partition("_")[0]: shown(m) for m in ("compile", "temp_bytes", "peak_bytes")}
        return pd.DataFrame(columns, index=list(self.index))

    def _notes(self) -> Iterator[str]:
        yield from (f"{name}: {reason}" for name, reason in self["reason"].items() if reason)
        yield from self.attrs["notes"]


def as_table(
    found: Mapping[str, list[Measurement]], programs: Mapping[str, Program], reference: str
) -> Measurements:
    rows, notes = [], []
    for name, (time, *others) in found.items():
        figures = {each.metric: each.value for each in (time, *others)}
        figures |= {"low": time.low, "high": time.high}
        compiling = figures["compile"]
        figures["compile"] = compiling + programs[name].trace_seconds if compiling else None
        reasons = [time.reason] if time.reason else [*programs[name].notes]
        reasons += [each.reason for each in others if each.metric == "compilations" and each.value]
        rows.append([time.status, "; ".join(reasons), *map(figures.get, _FIGURES)])
        if seconds := figures.get("prepare"):
            notes.append(f"{name}: after a one-off spbench.prepare of {units.seconds(seconds)}")
    times = {name: each[0] for name, each in found.items()}
    notes += _verdict({name: time for name, time in times.items() if time.value}, reference)

    if len(found) == 1:
        notes.append("To compare dense with sparse, pass a sparse matrix as an argument.")

    index = pd.Index(list(found), name="impl")
    table = pd.DataFrame(rows, index, ["status", "reason", *_FIGURES])
    table = Measurements(table.astype(dict.fromkeys(_FIGURES, float)))
    speedups = {name: _speedup(time, times.get(reference)) for name, time in times.items()}
    table.attrs = {"reference": reference, "speedups": speedups, "notes": notes}
    return table


def _speedup(time: Measurement, reference: Measurement | None) -> str:
    if not (reference and reference.value and time.value) or time is reference:
        return "-"
    if (ratio := lead(time, reference)).is_tie:
        return "tie"
    if ratio.value > 1:
        return f"{units.ratio(ratio.value)} faster"
    return f"{units.ratio(1 / ratio.value)} slower"


def _verdict(times: Mapping[str, Measurement], reference: str) -> Iterator[str]:
    if len(times) > 1:
        leaders = fastest(list(times.values()))
        first = [name for name, time in times.items() if time in leaders]
        words = f"Fastest: {' and '.join(first)}{', in a tie' * (len(first) > 1)}."
        yield f"{words} Results were checked against those of {reference}."
    if any((time.busy or 0) > BUSY for time in times.values()):
        yield f"The machine was busy. {BUSY_REMEDY}"
