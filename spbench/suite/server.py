"""The inside of a worker process: a line of JSON in, a line of JSON out."""

import json
import os
import platform
import select
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import jax
import jaxlib
import numpy as np

from . import registry
from .bench.side import BenchSide
from .case import Case, Measurement
from .cusparse import spellings
from .device import driver, platform_name
from .installation import check_backends
from .machine import cpu_model, machine_name, thread_count
from .measure import PRECISION, Problem, measure_named, measure_peak, outcome
from .paired.side import Side
from .profiles import current_profile

_FLAGS = ("SPBENCH_ISA", "XLA_FLAGS")


def _describe() -> dict[str, Any]:
    """The history's columns for what this process really runs on."""
    name = platform_name()
    device = cpu_model() if name == "cpu" else jax.devices()[0].device_kind
    count = jax.device_count()
    flags = [f"{flag}={os.environ[flag]}" for flag in _FLAGS if os.environ.get(flag)]
    return {
        "machine": machine_name(name, device),
        "platform": name,
        "device": f"{device} ({count} virtual devices)" if name == "cpu" and count > 1 else device,
        "device_count": count,
        "threads": thread_count(),
        "python": platform.python_version(),
        "jax": jax.__version__,
        "jaxlib": jaxlib.__version__,
        "driver": "" if name == "cpu" else driver(),
        "flags": " ".join([f"precision={PRECISION}", *flags]),
        "timer": "wall" if name == "cpu" else "device",
    }


def _measure(profile: str, case: str, impl: str) -> list[dict[str, Any]]:
    impls = _cases(profile)[case].impls
    try:
        problem = _problem(profile, case)
    except Exception as error:
        found = [Measurement(metric, *outcome(error)) for metric in impls[impl].metrics]
    else:
        found = measure_named(problem, _cases(profile)[case], impl, current_profile(profile))
    return [asdict(measurement) for measurement in found]


def _peak(profile: str, case: str, impl: str) -> list[dict[str, Any]]:
    found = _cases(profile)[case]
    unchecked = Problem(found.inputs(), None)
    for implementation in spellings(found.impls, impl):
        peak = measure_peak(unchecked, implementation, current_profile(profile))
        if peak.status != "unsupported":
            break
    return [asdict(peak)]


@cache
def _cases(profile: str) -> dict[str, Case]:
    return registry.cases(current_profile(profile))


@lru_cache(maxsize=1)
def _problem(profile: str, case: str) -> Problem:
    return Problem.of(_cases(profile)[case])


_SIDE = Side()
_BENCH = BenchSide()
_REQUESTS: dict[str, Any] = {
    "describe": _describe,
    "backends": check_backends,
    "measure": _measure,
    "peak": _peak,
    "inspect": _SIDE.inspect,
    "load": _SIDE.load,
    "block": _SIDE.block,
    "bench-open": _BENCH.open,
    "bench-pose": _BENCH.pose,
    "bench-measure": _BENCH.measure,
}


def _end_with_parent() -> None:
    """However the parent dies, its end of the requests' pipe closes. Waiting costs no wake-ups."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(1)


def serve() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Whatever the measured code prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    jax.config.update("jax_enable_compilation_cache", False)
    jax.devices()  # A missing platform fails here, with its cause as the last line of the log.
    if os.environ.get("SPBENCH_ISA"):  # A misspelt one would otherwise fail every case of ours.
        with suppress(ImportError):
            import_module("spbench.kernels.native").library()
    # The compiler's own start-up would otherwise count against the first implementation.
    jax.jit(lambda x: (x @ x).sum(0))(np.ones((2, 2), np.float32)).block_until_ready()
    for line in sys.stdin:
        request, arguments = json.loads(line)
        print(json.dumps(_REQUESTS[request](**arguments)), file=replies, flush=True)
