"""What is installed here, and whether its kernels work."""

from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from ..harness.workers.worker import Worker
from . import PROJECT
from .software import RIVALS, versions
from .under_test import SETTINGS as SETTINGS
from .under_test import set_up as set_up

_PACKAGES = ("spbench", "jax", "jaxlib", "numpy", "scipy", "flax", "pandas", "asv")
_CHECK_SECONDS = 600


def describe_installation() -> dict[str, Any]:
    """Asks a worker, so that a kernel that crashes its process is still reported in words."""
    with Worker(replace(PROJECT, suite=Path(__file__))) as worker, worker.within(_CHECK_SECONDS):
        device = worker.describe()
        backends = worker.ask("declared", name="check_backends")
    return {
        "format": 1,
        "versions": {"python": device["python"], **versions(_PACKAGES)},
        "rivals": versions(RIVALS),
        "device": device,
        **backends,
    }


def check_backends() -> dict[str, Any]:
    """Runs in the worker."""
    native = import_module("spbench.kernels.native")
    backends = import_module("spbench.kernels.backends.table")
    statuses = [asdict(status) | {"available": status.available} for status in backends.statuses()]
    loaded = any(s["available"] and s["backend"] == "native" for s in statuses[:1])
    return {"backends": statuses, "instruction_sets": native.instruction_sets() if loaded else []}
