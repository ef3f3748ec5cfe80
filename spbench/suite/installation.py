"""What is installed here, and whether its kernels work."""

from dataclasses import asdict
from importlib import import_module, metadata
from typing import Any

from ..errors import Refused
from .run import describe
from .worker import Worker, WorkerLost

_PACKAGES = ("spbench", "jax", "jaxlib", "numpy", "scipy", "flax", "pandas", "asv")
_RIVALS = ("mkl", "sparsejac", "asdex")
_CHECK_SECONDS = 600


def describe_installation() -> dict[str, Any]:
    """Asks a worker, so that a kernel that crashes its process is still reported in words."""
    with Worker() as worker:
        try:
            device = describe(worker)
            backends = worker.request("backends", _CHECK_SECONDS)
        except WorkerLost as error:
            raise Refused(str(error)) from error
    return {
        "format": 1,
        "versions": {"python": device["python"], **_versions(_PACKAGES)},
        "rivals": _versions(_RIVALS),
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


def _versions(packages: tuple[str, ...]) -> dict[str, str | None]:
    found: dict[str, str | None] = dict.fromkeys(packages)
    for name in packages:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found
