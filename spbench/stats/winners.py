"""Who wins a case. The terminal, the report, `bench` and `measure` all ask here."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from .intervals import Estimate, ratio_of

_TIE_WITHOUT_INTERVALS = 0.03


class Timed(Protocol):
    @property
    def time(self) -> float | None: ...
    @property
    def interval(self) -> tuple[float, float] | None: ...
    @property
    def by_process(self) -> Sequence[float]: ...


_Timed = TypeVar("_Timed", bound=Timed)


def fastest(results: Sequence[_Timed]) -> list[_Timed]:
    """The quickest, and then those that the noise cannot tell from it."""
    ranked = sorted((each for each in results if each.time), key=lambda each: each.time or 0)
    return [each for each in ranked if lead(ranked[0], each).is_tie]


def lead(one: Timed, other: Timed) -> Estimate:
    """As `speedup_of`. Without intervals, a small difference is taken for a tie."""
    found = speedup_of(one, other)
    if found.interval or abs(found.value - 1) > _TIE_WITHOUT_INTERVALS:
        return found
    return Estimate(found.value, 1 - _TIE_WITHOUT_INTERVALS, 1 + _TIE_WITHOUT_INTERVALS)


def speedup_of(one: Timed, other: Timed) -> Estimate:
    """How many times as fast as `other` it is. Both need a time."""
    assert one.time and other.time
    value = other.time / one.time
    if other is not one and one.by_process and other.by_process:
        return ratio_of(other.by_process, one.by_process).at(value)
    if other is one or not (one.interval and other.interval):
        return Estimate(value, value, value)
    return Estimate(value, other.interval[0] / one.interval[1], other.interval[1] / one.interval[0])
