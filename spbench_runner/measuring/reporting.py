"""An implementation that measures itself, as a script does in a process of its own."""

from dataclasses import dataclass
from time import perf_counter

from ..case import Reported, SelfMeasuring
from .ready import Ready


@dataclass
class Reporting(Ready):
    """Every block is one call, and costs a whole run."""

    _latest: Reported | None = None

    def load(self, evidence: bool) -> None:
        start, found = perf_counter(), self._measure(evidence)
        self.first_call_seconds = found.figures.get("time", 0)
        self.set_up_seconds = perf_counter() - start - self.first_call_seconds
        for metric in ("compile", "trace", "import"):
            setattr(self, f"{metric}_seconds", found.figures.get(metric, 0))
        self.numbers, self.unit = found.numbers, found.unit
        self.programs, self.compiled = found.programs, found.compiled

    def seconds(self, metric: str, number: int, warm: int = 0, planted: float = 0) -> float:
        return self._measure().figures[metric] * (1 + planted)

    def call_seconds(self, metric: str, block_seconds: float) -> float:
        return (self._latest or self._measure()).figures[metric]

    def peak_bytes(self) -> int:
        return int((self._latest or self._measure()).figures["peak_bytes"])

    def _measure(self, evidence: bool = False) -> Reported:
        assert isinstance(self.impl, SelfMeasuring)
        self._latest = self.impl.measure(evidence)
        return self._latest
