"""Statistics, as pure functions."""

from .paired import CONFIDENCE, FALSE_ALARM_RATE, LOOKS, judge, pair_log_ratio
from .steps import find_steps

__all__ = ["CONFIDENCE", "FALSE_ALARM_RATE", "LOOKS", "find_steps", "judge", "pair_log_ratio"]
