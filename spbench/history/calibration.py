"""The result of `spbench calibrate`."""

import json
from dataclasses import asdict, dataclass
from itertools import takewhile

# The share of planted slowdowns that must be caught for their size to count as detectable.
POWER = 0.8


@dataclass(frozen=True)
class IdenticalRun:
    seconds: float
    cases: int
    verdicts: dict[str, int]  # Of the measured findings.
    alarms: list[str]


@dataclass(frozen=True)
class Calibration:
    machine: str
    identical: list[IdenticalRun]
    planted: dict[float, dict[str, int]]  # The verdicts on run time, by size of slowdown.

    @property
    def smallest_detectable(self) -> float | None:
        """The smallest size that was caught often enough, as were all the larger ones."""
        caught = {s: v.get("slower", 0) >= POWER * sum(v.values()) for s, v in self.planted.items()}
        return min(takewhile(caught.get, sorted(caught, reverse=True)), default=None)

    def to_json(self) -> str:
        document = asdict(self) | {
            "planted": [{"slowdown": s, "verdicts": v} for s, v in sorted(self.planted.items())],
            "runs_with_false_alarms": sum(bool(run.alarms) for run in self.identical),
            "smallest_detectable": self.smallest_detectable,
        }
        return json.dumps(document, indent=1, allow_nan=False) + "\n"
