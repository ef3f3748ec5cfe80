"""The libraries and builds that can move a figure."""

import ctypes
import os
from contextlib import suppress
from importlib import import_module, metadata

RIVALS = ("mkl", "torch", "sparsejac", "asdex")
SETTINGS = ("SPBENCH_ISA", "SPBENCH_CUDA_KERNELS")


def software() -> dict[str, str]:
    found = versions(("numpy", "scipy", "flax", "intel-openmp", *RIVALS))
    with suppress(ImportError, AttributeError):  # An older commit, or one without its library.
        native = import_module("spbench.kernels.native")
        found["instruction_set"] = os.environ.get("SPBENCH_ISA") or native.instruction_sets()[0]
        compiler = native.library().spbench_compiler
        compiler.restype = ctypes.c_char_p
        found["compiler"] = compiler().decode()
    return {name: value for name, value in found.items() if value}


def versions(packages: tuple[str, ...]) -> dict[str, str | None]:
    found: dict[str, str | None] = dict.fromkeys(packages)
    for name in packages:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
