"""Verdicts from paired measurements. The unit is a fresh pair of processes, not a timing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

# The chance that a run of identical code shows any `slower` or `faster` at all.
FALSE_ALARM_RATE = 0.01
# Student's t is only approximate for noise that is far from normal, so half is kept in reserve.
_SPENT_RATE = FALSE_ALARM_RATE / 2
# The confidence of each interval by itself.
CONFIDENCE = 0.99

# The numbers of pairs at which a verdict may be given. They are fixed in advance and share the
# false-alarm rate, so measuring on until a question is decided does not raise it.
LOOKS = (4, 6, 8, 12, 17, 24, 34, 48)
# A process can fall into a fast or a slow state. Fewer pairs than this agree too often by chance.
_PAIRS_FOR_AN_ALARM = 8
# One more look is for the moment when time runs out.
_ALARM_LOOKS = sum(look >= _PAIRS_FOR_AN_ALARM for look in LOOKS) + 1
# A change within this share of the margin is not worth an alarm, however sure it is.
_NEGLIGIBLE_SHARE = 0.4
_GROSS = math.log(2)


@dataclass(frozen=True)
class Judgement:
    verdict: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


def pair_log_ratio(base: Sequence[float], head: Sequence[float]) -> float:
    """One pair of processes' log of head over base, from blocks that ran side by side."""
    return float(np.median(np.log(np.divide(head, base))))


def judge(
    log_ratios: Sequence[float],
    margin: float,
    share: float,
    last: bool = False,
    steady: bool = False,
    tolerated: float = 0,
) -> Judgement:
    """Judges a question that has this `share` of the run's false-alarm rate.

    Off the `LOOKS` it is inconclusive, unless this is the `last` time that it is judged.
    `unchanged` means that the interval lies between 1 / (1 + margin) and 1 + margin. For a
    `steady` measurement, four pairs that each differ twofold are an alarm by themselves. There is
    no alarm unless the whole interval lies beyond a change that is `tolerated`.
    """
    pairs = len(log_ratios)
    if pairs < 2:
        return Judgement("inconclusive", math.exp(log_ratios[0]) if pairs else None)
    centre, error, freedom = _trimmed_mean(np.sort(log_ratios))
    reach = -stdtrit(freedom, (1 - CONFIDENCE) / 2) * error
    alarm_reach = -stdtrit(freedom, _SPENT_RATE * share / (2 * _ALARM_LOOKS)) * error
    size, limit = abs(centre), math.log1p(margin)
    matters = size > _NEGLIGIBLE_SHARE * limit
    matters &= not tolerated or size - reach > math.log1p(tolerated)

    verdict = "inconclusive"
    if pairs in LOOKS or (last and pairs > LOOKS[0]):
        sure = size > alarm_reach and pairs >= _PAIRS_FOR_AN_ALARM
        if matters and (sure or (steady and _is_gross(log_ratios))):
            verdict = "slower" if centre > 0 else "faster"
        elif size + reach < limit and not (matters and size > reach):
            verdict = "unchanged"
    low, high = np.exp(np.clip([centre - reach, centre + reach], -20, 20))
    return Judgement(verdict, math.exp(centre), float(low), float(high))


def outlook(log_ratios: Sequence[float], margin: float) -> tuple[float, int]:
    """The change so far in margins, and the fewest further pairs that could bring its verdict."""
    if not log_ratios:
        return 1, 1
    size, pairs = abs(float(np.median(log_ratios))) / math.log1p(margin), len(log_ratios)
    fewest = _PAIRS_FOR_AN_ALARM if size > _NEGLIGIBLE_SHARE and not _is_gross(log_ratios) else 0
    return size, next((n for n in LOOKS if n > pairs and n >= fewest), pairs + 1) - pairs


def may_have_doubled(log_ratios: Sequence[float]) -> bool:
    """Pairs rule that out by their interval, or by agreeing on far less."""
    if log_ratios and max(*log_ratios, np.ptp(log_ratios)) < _GROSS / 2:
        return False
    return (judge(log_ratios, 1, 1).high or math.inf) >= 2


def looks_grossly_slower(log_ratios: Sequence[float], margin: float) -> bool:
    """Whether the pairs so far promise an alarm."""
    is_large = len(log_ratios) > 0 and np.median(log_ratios) > _GROSS / 2
    return bool(is_large) or (judge(log_ratios, margin, 1).low or 0) > 1 + margin


def _is_gross(log_ratios: Sequence[float]) -> bool:
    """No state of a process on one core has been seen to make this much difference."""
    return min(log_ratios) > _GROSS or max(log_ratios) < -_GROSS


def _trimmed_mean(ordered: np.ndarray) -> tuple[float, float, int]:
    """Tukey and McLaughlin's mean, standard error and degrees of freedom.

    Once there are pairs to spare, the extremes are left out, so that one disturbed process cannot
    hide a change.
    """
    count = len(ordered)
    cut = max(count - 7, 0) // 6
    kept = ordered[cut : count - cut]
    winsorised = np.clip(ordered, kept[0], kept[-1])
    variance = winsorised.var() * count / (len(kept) * (len(kept) - 1))
    return float(kept.mean()), math.sqrt(variance), len(kept) - 1
