"""What is installed here, and whether its kernels work."""

from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from spbench_runner.faults import Fault
from spbench_runner.profiles import PROFILES

from ..benchmarks.common.measured import set_up
from ..benchmarks.common.software import RIVALS, versions
from ..benchmarks.common.software import SETTINGS as SETTINGS
from ..errors import Refused
from ..harness.project import HOME, Project
from ..harness.sides.side import in_place
from ..harness.sides.survey import survey
from ..harness.worker import Worker

# The copy of the sparse suite that came with this package, for use away from a clone.
INSTALLED = Project(
    HOME.parent,
    HOME.name,
    (HOME / "benchmarks").resolve(),
    timeout=1200,
    editable=True,
    ignore=["^import "],
)

_PACKAGES = ("spbench", "jax", "jaxlib", "numpy", "scipy", "flax", "pandas", "asv")
_CHECK_SECONDS = 600


def describe_installation() -> dict[str, Any]:
    """Asks a worker, so that a kernel that crashes its process is still reported in words."""
    side = survey(in_place(replace(INSTALLED, suite=Path(__file__))), PROFILES["smoke"])
    side.sources, device = [side.suite.name], side.described
    try:
        with Worker(side, PROFILES["smoke"]) as worker:
            backends = worker.request("declared", _CHECK_SECONDS, name="check_backends")
    except Fault as fault:
        raise Refused(f"The self-check could not finish: {fault}") from fault
    return {
        "format": 1,
        "versions": {"python": device["python"], **versions(_PACKAGES)},
        "rivals": versions(RIVALS),
        "device": device,
        **backends,
    }


def cases(profile: object) -> tuple[()]:
    """Makes this file a suite, which a worker imports."""
    return ()


def check_backends() -> dict[str, Any]:
    """Runs in the worker."""
    set_up()
    native = import_module("spbench.kernels.native")
    backends = import_module("spbench.kernels.backends.table")
    statuses = [asdict(status) | {"available": status.available} for status in backends.statuses()]
    loaded = any(s["available"] and s["backend"] == "native" for s in statuses[:1])
    return {"backends": statuses, "instruction_sets": native.instruction_sets() if loaded else []}
