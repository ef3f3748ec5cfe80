"""Figures as short text, to three significant digits."""

from collections.abc import Callable


def seconds(value: float) -> str:
    # "us", because a log is not always UTF-8.
    return _scaled(value * 1e9, 1000, ("ns", "us", "ms", "s"))


def size(value: float) -> str:
    if abs(value) < 1000:
        return f"{value:.0f} B"
    return _scaled(value, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def ratio(value: float) -> str:
    return f"{value:.2g}x" if value < 0.1 else f"{_digits(value)}x"


def reach(
    value: float, interval: tuple[float, float] | None, show: Callable[[float], str] = ratio
) -> str:
    """Half the width of a value's interval, in ASCII like "us". A wide one is given as a range."""
    if not interval:
        return ""
    share = (interval[1] - interval[0]) / 2 / value
    return f"+-{share:.0%}" if share < 0.5 else f"({show(interval[0])} to {show(interval[1])})"


def with_interval(
    value: float, interval: tuple[float, float] | None, show: Callable[[float], str]
) -> str:
    """For a narrow column, in which a wide interval stands alone."""
    text = reach(value, interval, show)
    return text[1:-1] if text.startswith("(") else f"{show(value)} {text}".rstrip()


def time(value: float, interval: tuple[float, float] | None) -> str:
    return with_interval(value, interval, seconds)


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    power = 0
    while abs(value) >= 999.5 and power < len(units) - 1:
        value, power = value / step, power + 1
    return f"{_digits(value)} {units[power]}"


def _digits(value: float) -> str:
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def of_metric(value: float, metric: str) -> str:
    if metric == "value":
        return f"{value:.10g}"
    if metric == "compilations":
        return f"{value:g} per call"
    return size(value) if metric.endswith("_bytes") else seconds(value)


def figure(value: float, unit: str) -> str:
    """A value in any unit, such as another project's own."""
    if value >= 0 and unit in ("seconds", "bytes"):
        return seconds(value) if unit == "seconds" else size(value)
    return f"{value:.4g} {unit}".strip()
