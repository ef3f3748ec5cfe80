"""What else the machine was doing."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import psutil


class OtherWork(NamedTuple):
    """Seconds of this process's cores: those that other programs or machines took, and all."""

    taken: float
    total: float

    @classmethod
    def so_far(cls, workers: Iterable[int]) -> "OtherWork":
        """Neither this process nor those with the ids in `workers` count."""
        cores = psutil.cpu_times(percpu=True)
        if hasattr(os, "sched_getaffinity"):
            allowed = os.sched_getaffinity(0)
            cores = [times for core, times in enumerate(cores) if core in allowed]
        total = sum(map(sum, cores))
        idle = sum(times.idle + getattr(times, "iowait", 0) for times in cores)
        own = sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in {os.getpid(), *workers})
        return cls(total - idle - own, total)

    def since(self, before: "OtherWork") -> "OtherWork":
        return OtherWork(self.taken - before.taken, self.total - before.total)

    @staticmethod
    def share(spans: Sequence["OtherWork"]) -> float | None:
        """The system counts in hundredths of a second, so a short span says nothing."""
        taken, total = sum(span.taken for span in spans), sum(span.total for span in spans)
        return min(max(taken / total, 0), 1) if total > 0.5 else None
