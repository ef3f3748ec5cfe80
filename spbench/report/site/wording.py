"""Figures and counts as the page spells them. Unlike a log, it is always UTF-8."""

from ...history import units


def quantity(value: float, unit: str) -> str:
    text = units.figure(value, unit)
    return text.replace("us", "\N{MICRO SIGN}s") if unit == "seconds" else text


def ratio(value: float) -> str:
    return units.ratio(value).replace("x", "\N{MULTIPLICATION SIGN}")


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
