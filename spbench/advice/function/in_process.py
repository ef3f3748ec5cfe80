"""Measuring in the caller's own process, for code that no other process could import."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from spbench_runner.case import Case
from spbench_runner.faults import Fault
from spbench_runner.loaders.suite import Suite
from spbench_runner.measuring.device import platform_name
from spbench_runner.profiles import PROFILES
from spbench_runner.server import Server

from ...harness.project import Project
from ...harness.race import Measurement, measurements, race
from ...harness.scheduler import Entry, Scheduler
from ...harness.sides.side import Side
from ...harness.worker import Worker

# Every round is in this process. They are longer, so that they meet more of the machine's noise.
_PROFILE = replace(PROFILES["default"], samples=24, processes=8, most_processes=10, spend_seconds=1)


class _Local(Worker):
    """It cannot interrupt a call, or outlive a crash. What it has loaded lasts for every round."""

    server: Server

    def start(self) -> None:
        pass

    wait_until_up = close = start

    def request(self, method: str, /, limit: float = 0, raw: bool = False, **options: Any) -> Any:
        try:
            return getattr(self.server, method)(**options)
        except Exception as error:
            raise self.scrubber.fault(**vars(Fault.of(error))) from error


def measure_here(case: Case) -> dict[str, list[Measurement]]:
    """By implementation, with `time` first. They are loaded and checked in their order."""
    profile, here = _PROFILE.on(platform_name()), Path.cwd()
    suite, side = Suite(profile, [case]), Side(Project(here, "", here), here, here)
    worker = _Local(side, profile)
    worker.server = Server(suite)
    entries = [Entry(contender, side) for contender in suite.contenders()]
    with Scheduler(profile, lambda *_, **__: worker, keeps="nothing") as scheduler:
        scheduler.run(race(entries, profile))
    return {entry.contender.impl: list(_measurements(entry, entries)) for entry in entries}


def _measurements(entry: Entry, entries: list[Entry]) -> Iterator[Measurement]:
    # Here the allocator may hide what a call takes, and XLA's own count is then nearer the truth.
    counted = entry.loaded.temp_bytes + entry.loaded.output_bytes
    for found in measurements(entry, entries):
        if found.metric == "peak_bytes" and counted > (found.value or 0):
            found = replace(found, status="ok", reason="", value=counted)
        yield found
