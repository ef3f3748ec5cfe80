"""What the page says of each machine: who is fastest, and the plots that show it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ...history.groups import grouped
from ..cases import impl_order, operation_of
from ..overview import Overview, disturbance, overview
from . import figures, scripts, wording
from .latest import ENVIRONMENT, Reading


@dataclass(frozen=True)
class Environment:
    """One machine, platform and lane."""

    number: int
    key: str
    label: str
    points: list[dict[str, object]]  # The runs behind its figures, oldest first.
    disturbance: str
    overview: Overview | None  # For spbench's own suite.
    # For another project, by operation: who is fastest, alone or in a tie, and in how many cases.
    rankings: dict[str, list[tuple[tuple[str, ...], int]]]
    operations: list[figures.Figure]  # Those with the most cases first.
    crossovers: list[figures.Figure]
    scaling: list[figures.Figure]
    virtual: bool

    def takeovers(self, operation: str, impl: str) -> dict[str, tuple[str, str]]:
        """By `time` and `memory`, where dense takes over, and the figure that shows it."""
        ids = {x.metric: x.id for x in self.crossovers if x.operation == operation}
        return {
            found.metric: (found.words, ids[found.metric])
            for found in (self.overview.crossovers if self.overview else ())
            if (found.operation, found.impl) == (operation, impl)
        }


def environments(
    runs: pd.DataFrame, points: list[dict[str, object]], readings: list[Reading], is_sparse: bool
) -> Iterator[Environment]:
    rows = runs.drop_duplicates("env").sort_values("env")[ENVIRONMENT].to_dict("records")
    alike = Counter(_label(row) for row in rows)
    for number, row in enumerate(rows):
        label, key = _label(row), scripts.digest(*row.values())[:8]
        if alike[label] > 1:
            label += f" · {wording.counted(row['threads'], 'thread')} · {row['timer'] or '?'} timer"
        own = [reading for reading in readings if reading.env == number]
        ranked = [reading for reading in own if len(reading.times) > 1]
        by_operation = grouped(ranked, lambda reading: reading.operation)
        operations = sorted(by_operation.items(), key=lambda pair: -len(pair[1]))
        yield Environment(
            number=number,
            key=key,
            label=label,
            points=[points[point] for point in sorted({reading.point for reading in ranked})],
            disturbance=disturbance([x for reading in own for x in reading.summary.results]),
            overview=overview([x.summary for x in own], operation_of) if is_sparse else None,
            rankings={} if is_sparse else {name: _ranking(cases) for name, cases in operations},
            operations=[figures.by_case(*pair) for pair in operations],
            crossovers=figures.crossovers(own, key),
            scaling=figures.scaling(own, key),
            virtual=any("virtual devices" in reading.device for reading in own),
        )


def _ranking(readings: list[Reading]) -> list[tuple[tuple[str, ...], int]]:
    firsts = (tuple(sorted(reading.summary.fastest, key=impl_order)) for reading in readings)
    return Counter(firsts).most_common()


def _label(row: dict[str, Any]) -> str:
    parts = (row["machine"] or "unnamed machine", row["platform"], row["lane"])
    return " · ".join(filter(None, parts))
