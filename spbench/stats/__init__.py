"""Statistics, as pure functions."""

from .paired import CONFIDENCE, FALSE_ALARM_RATE, LOOKS, Judgement, judge, pair_log_ratio
from .steps import Shift, find_steps

__all__ = [
    "CONFIDENCE",
    "FALSE_ALARM_RATE",
    "LOOKS",
    "Judgement",
    "Shift",
    "find_steps",
    "judge",
    "pair_log_ratio",
]
