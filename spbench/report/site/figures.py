"""The plots of the latest results, as plain data for plots.js to draw."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ...history.groups import grouped
from ..cases import Interval, impl_order
from ..crossover import Sweep, crossover, sweep
from ..overview import OURS
from . import terms
from .latest import Reading
from .scripts import digest

Points = list[tuple[float, Reading]]  # Each reading with its place along the x axis.


@dataclass(frozen=True)
class Line:
    impl: str
    x: list[float]
    y: list[float]
    points: list[int]  # The run behind each value.
    intervals: list[Interval | None]


@dataclass(frozen=True)
class Crossing:
    impl: str
    density: float | None  # Of the crossing, or of the edge of a tie. None if it was not measured.
    is_tie: bool
    words: str


@dataclass(frozen=True)
class Figure:
    title: str
    x: str  # "density", "devices" or "case"
    y: str
    unit: str
    lines: list[Line]
    note: str
    id: str = ""
    operation: str = ""
    metric: str = "time"
    crossings: list[Crossing] = field(default_factory=list)  # The one to mark comes first.
    cases: list[str] = field(default_factory=list)  # By their place along x.


def crossovers(readings: list[Reading], env: str) -> list[Figure]:
    """Time and memory against density, for each operation of one environment that has a sweep."""
    figures = []
    for operation, cases in grouped(readings, lambda reading: reading.operation).items():
        by_name = {reading.case: reading for reading in cases}
        if not (swept := sweep([reading.summary for reading in cases])):
            continue
        points = [(density, by_name[case.case]) for density, case in swept]
        size = terms.size(swept[0][1]).partition(", ")[0]
        for figure in (
            _timing(f"{operation}: time", "density", points),
            _memory(operation, points),
        ):
            found = _crossings(swept, figure.metric)
            figures.append(
                replace(
                    figure,
                    note=f"Random {size} matrices. {figure.note}",
                    id=f"figure-{digest(env, figure.title)[:8]}",
                    operation=operation,
                    crossings=found,
                )
            )
    return [figure for figure in figures if figure.lines]


def by_case(operation: str, readings: list[Reading]) -> Figure:
    """The times of one operation, case by case."""
    figure = _timing(operation, "case", list(enumerate(readings)))
    return replace(figure, note="", cases=[reading.case for reading in readings])


def scaling(readings: list[Reading], env: str) -> list[Figure]:
    """Time against devices, for each way and matrix of one environment with several counts."""
    groups: dict[str, Points] = defaultdict(list)
    for reading in readings:
        match = re.fullmatch(r"(shard/[\w-]+?)-([1-9][0-9]{0,5})(/.+)", reading.case)
        if match and reading.times:
            groups[f"{match[1]}-N{match[3]}"].append((int(match[2]), reading))
    return [
        replace(_timing(name, "devices", points), id=f"figure-{digest(env, name)[:8]}")
        for name, points in groups.items()
        if len(points) > 1
    ]


def _crossings(swept: Sweep, metric: str) -> list[Crossing]:
    impls = sorted({impl for _, case in swept for impl in case.timed}, key=impl_order, reverse=True)
    found = (crossover(swept, impl, metric) for impl in dict.fromkeys([*OURS, *impls]))
    return [
        Crossing(x.impl, x.density or x.low or x.high, bool(x.side), x.words) for x in found if x
    ]


def _timing(title: str, x: str, points: Points) -> Figure:
    lines = _lines(points, lambda reading, impl: reading.times.get(impl), timed=True)
    return Figure(title, x, "Time per call", "seconds", lines, _runs(points))


def _memory(operation: str, points: Points) -> Figure:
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
    note += _runs(points)
    return Figure(f"{operation}: memory", "density", y, "bytes", lines, note, metric="memory")


def _lines(
    points: Points, value: Callable[[Reading, str], float | None], timed: bool = False
) -> list[Line]:
    lines: dict[str, Line] = {}
    for x, reading in points:
        for impl in reading.results:
            if (y := value(reading, impl)) is not None:
                line = lines.setdefault(impl, Line(impl, [], [], [], []))
                line.x.append(x)
                line.y.append(y)
                line.points.append(reading.point)
                line.intervals.append(reading.results[impl].interval if timed else None)
    return [lines[impl] for impl in sorted(lines, key=impl_order)]


def _runs(points: Points) -> str:
    count = len({reading.point for _, reading in points})
    return f"From {count} runs: compare only points above one another." if count > 1 else ""
