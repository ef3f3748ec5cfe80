"""Statistics, as pure functions."""

from .paired import CONFIDENCE, FALSE_ALARM_RATE, LOOKS, Judgement, judge, pair_log_ratio

__all__ = ["CONFIDENCE", "FALSE_ALARM_RATE", "LOOKS", "Judgement", "judge", "pair_log_ratio"]
