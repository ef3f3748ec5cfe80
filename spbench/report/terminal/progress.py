"""What a command prints as its results come in."""

from collections.abc import Iterable, Sequence

from ...history import Record, units
from ...history.groups import grouped
from ...history.text import printable

CLOCKS = {"device": "by the device's clock", "wall": "by the wall clock"}


def render_case(rows: Sequence[Record]) -> str:
    """One case's times, and what to know about them."""
    lines = [printable(rows[0].case)]
    if rows[0].platform != "cpu" and rows[0].timer in CLOCKS:  # A CPU has only the one.
        lines[0] += f", {CLOCKS[rows[0].timer]}"
    for row in rows:
        figure = printable(f"{row.status}: {row.reason}")
        if row.value and row.low and row.high:
            reach = units.reach(row.value, (row.low, row.high), units.seconds)
            figure = f"{row.value * 1e6:>11,.1f} us {reach:>6}  {row.backend}".rstrip()
        elif row.value is not None:
            figure = f"{units.of_metric(row.value, row.metric):>14} {row.metric}"
        if row.metric in ("time", "import", "value"):
            lines.append(f"  {printable(row.impl):<9} {figure}")
        if row.value and row.reason:
            lines.append(f"  {'':<9} {printable(row.reason)}")
    return "\n".join(lines)


def render_traces(traces: Iterable[tuple[str, str, str]]) -> str:
    """Of cases and implementations. Those that share a traceback show it once."""
    blocks = []
    for trace, found in grouped((t for t in traces if t[2]), lambda t: t[2]).items():
        more = f" and {len(found) - 1} more" if found[1:] else ""
        lines = (line[: -len(line.lstrip(" "))] + printable(line) for line in trace.splitlines())
        title = printable(f"{found[0][0]} {found[0][1]}{more}:")
        blocks.append("\n".join(["", title, *(f"  {line}".rstrip() for line in lines), ""]))
    return "".join(blocks) + "\n" * bool(blocks)
