"""Lines for a terminal or a log, in which a user's text stays text."""

import textwrap
from collections.abc import Sequence

from rich.text import Text

from ...history import units
from ...history.text import printable
from ..cases import BASELINES, Interval

SPEEDUP_HEADINGS = tuple(f"vs {heading}" for heading in BASELINES.values())
STYLES = {"wrong": "bold red", "failed": "red"}


def speedup(value: float | None, interval: Interval | None) -> str:
    if value is None:
        return "-"
    if interval and interval[0] <= 1 <= interval[1]:
        return f"tie {interval[0]:.2f}-{interval[1]:.2f}"
    return units.with_interval(value, interval, units.ratio)


def row(name: str, cells: Sequence[str], width: int) -> str:
    return " ".join([name, *(cell.rjust(width) for cell in cells)])


def wrap(text: str, width: int, style: str = "", margin: str = "") -> Text:
    lines = textwrap.wrap(printable(text), width, subsequent_indent=margin, break_on_hyphens=False)
    return Text("\n".join(lines), style)
