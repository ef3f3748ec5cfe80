"""Figures and counts as the page spells them. Unlike a log, it is always UTF-8."""

from ...history import units
from ...stats.intervals import Estimate
from ..cases import Mean


def quantity(value: float, unit: str) -> str:
    text = units.figure(value, unit)
    return text.replace("us", "\N{MICRO SIGN}s") if unit == "seconds" else text


def ratio(value: float) -> str:
    return units.ratio(value).replace("x", "\N{MULTIPLICATION SIGN}")


def speedup(mean: Mean) -> str:
    return "tie" if _is_tie(mean) else ratio(mean.speedup)


def _is_tie(found: Mean | Estimate) -> bool:
    return bool(found.interval and found.interval[0] <= 1 <= found.interval[1])


def reach(found: Mean | Estimate) -> str:
    if found.interval and _is_tie(found):  # It has no centre for a share to refer to.
        return "{:.2f}\N{EN DASH}{:.2f}".format(*found.interval)
    value = found.speedup if isinstance(found, Mean) else found.value
    return units.reach(value, found.interval, ratio).replace("+-", "\N{PLUS-MINUS SIGN}")


def change(factor: float | None, rose: bool) -> str:
    if factor is None:
        return "rose" if rose else "fell"
    if factor >= 2:
        return ratio(factor)
    percent = 100 * (factor - 1)
    return f"{percent:+.{0 if abs(percent) >= 10 else 1}f}%"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
