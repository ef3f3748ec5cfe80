"""The plots of the latest results, as plain data for plots.js to draw."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from ..summary import impl_order
from .latest import Reading
from .standings import best_sparse, sweep, takeover

_Points = list[tuple[float, Reading]]


@dataclass(frozen=True)
class Line:
    impl: str
    x: list[float]
    y: list[float]
    points: list[int]  # The run behind each value.


@dataclass(frozen=True)
class Figure:
    title: str
    x: str  # "density" or "devices"
    y: str
    unit: str
    lines: list[Line]
    note: str
    crossing: float | None = None


def crossovers(readings: list[Reading]) -> list[Figure]:
    """Time and memory against density, for each operation of one environment that has a sweep."""
    operations = defaultdict(list)
    for reading in readings:
        operations[reading.operation].append(reading)
    figures = []
    for operation, cases in operations.items():
        if points := sweep(cases):
            figures += [_time(operation, points), _memory(operation, points)]
    return [figure for figure in figures if figure.lines]


def scaling(readings: list[Reading]) -> list[Figure]:
    """Time against devices, for each way and matrix of one environment with several counts."""
    groups: dict[str, _Points] = defaultdict(list)
    for reading in readings:
        match = re.fullmatch(r"(shard/\w+)-([1-9][0-9]{0,5})(/.+)", reading.case)
        if match and reading.times:
            groups[f"{match[1]}-N{match[3]}"].append((int(match[2]), reading))
    figures = []
    for title, points in groups.items():
        if len(points) > 1:
            lines = _lines(points, _seconds)
            figures.append(
                Figure(title, "devices", "Time per call", "seconds", lines, _runs(points))
            )
    return figures


def _time(operation: str, points: _Points) -> Figure:
    best = best_sparse(points)
    crossings = {impl: takeover(points, impl) for impl in (best, "bcoo")}
    told = [f"from {impl}: {words}" for impl, (words, _) in crossings.items() if words]
    note = f"Dense takes over {'; '.join(told)}. " if told else ""
    lines = _lines(points, _seconds)
    title = f"{operation}: time"
    crossing = crossings[best][1]
    return Figure(
        title, "density", "Time per call", "seconds", lines, note + _runs(points), crossing
    )


def _memory(operation: str, points: _Points) -> Figure:
    results = (result for _, reading in points for result in reading.results.values())
    resident = any("peak_bytes" in result.metrics for result in results)
    metric = "peak_bytes" if resident else "temp_bytes"
    covered = (
        "the rise in resident memory during a call"
        if resident
        else "XLA's temporary buffers, without the result"
    )

    def working(reading: Reading, impl: str) -> float | None:
        return reading.results[impl].metrics.get(metric)

    def total(reading: Reading, impl: str) -> float | None:
        held, used = reading.figure("input_bytes", impl), working(reading, impl)
        return None if held is None or used is None else held + used

    # One basis for the whole plot: a line without its inputs would look far too small.
    if lines := _lines(points, total):
        y, note = "Memory with inputs", f"The matrix and other inputs, plus {covered}. "
        timed = {impl for _, reading in points for impl in reading.times}
        if absent := timed - {line.impl for line in lines}:
            note += f"Not recorded for {', '.join(sorted(absent, key=impl_order))}. "
    else:
        lines, y = _lines(points, working), "Working memory"
        note = f"Only {covered}. The inputs' size was not recorded, so the matrix is left out, "
        note += "which flatters dense. "
    return Figure(f"{operation}: memory", "density", y, "bytes", lines, note + _runs(points))


def _seconds(reading: Reading, impl: str) -> float | None:
    return reading.times.get(impl)


def _lines(points: _Points, value: Callable[[Reading, str], float | None]) -> list[Line]:
    lines: dict[str, Line] = {}
    for x, reading in points:
        for impl in reading.results:
            if (y := value(reading, impl)) is not None:
                line = lines.setdefault(impl, Line(impl, [], [], []))
                line.x.append(x)
                line.y.append(y)
                line.points.append(reading.point)
    return [lines[impl] for impl in sorted(lines, key=impl_order)]


def _runs(points: _Points) -> str:
    count = len({reading.point for _, reading in points})
    return f"From {count} runs: compare only points above one another." if count > 1 else ""
