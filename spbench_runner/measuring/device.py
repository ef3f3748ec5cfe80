"""What an accelerator reports of itself: its name, its busy time and its memory."""

import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..compat import backend, jax, profile_of
from ..faults import Skipped, Unsupported
from .memory import mebibytes

_NVIDIA_VERSION = Path("/proc/driver/nvidia/version")
_TRACES = 3  # XLA drops an event whose timestamps look wrong, which spoils that trace only.

Span = tuple[float, float]


def platform_name() -> str:
    """As JAX_PLATFORMS spells it."""
    if (name := str(backend().platform) if jax else "cpu") != "gpu":
        return name
    return "rocm" if "rocm" in backend().platform_version else "cuda"


def driver() -> str:
    """The versions of the runtime and, for NVIDIA, of the driver below it."""
    words = backend().platform_version.split()
    with suppress(OSError):
        text = _NVIDIA_VERSION.read_text() if platform_name() == "cuda" else ""
        if found := re.search(r"\d+\.\d+(\.\d+)?", text):
            words += ["driver", found[0]]
    return " ".join(words)


def traced_samples(call: Callable[[], object], count: int, number: int) -> list[float] | None:
    """`count` samples of the device's seconds for one call, or None if the trace cannot tell."""
    for _ in range(_TRACES):
        if not (profile := profile_of(call, count * number)):
            break
        if calls := busy_seconds(profile, count * number):
            return [statistics.fmean(calls[i : i + number]) for i in range(0, len(calls), number)]
    return None


def busy_seconds(profile: Any, calls: int) -> list[float] | None:
    """For each of `calls` equal calls, how long its busiest device worked.

    Calls are told apart by counting events, since the host's clock and the device's can disagree
    by more than a call takes.
    """
    devices = []
    for plane in profile.planes:
        lines = [line for line in plane.lines if _holds_work(plane.name, line.name)]
        spans = sorted((e.start_ns, e.end_ns) for line in lines for e in line.events)
        each, rest = divmod(len(spans), calls)
        if rest:
            return None
        if each:
            devices.append([covered(spans[i : i + each]) for i in range(0, len(spans), each)])
    seconds = [max(times) / 1e9 for times in zip(*devices, strict=True)]
    return seconds if seconds and min(seconds) > 0 else None


def _holds_work(plane: str, line: str) -> bool:
    """A GPU's streams or a TPU's whole programs. The other lines show the same work again."""
    if plane.startswith("/device:GPU"):
        return line.startswith("Stream")
    return plane.startswith("/device:TPU") and line == "XLA Modules"


@cache
def barrier() -> Callable[[], None]:
    """A function that waits for results that nobody kept. A device runs its programs in order."""
    if not jax:
        return lambda: None
    flags = [jax.device_put(np.bool_(False), device) for device in jax.local_devices()]

    def harness_barrier(flag: Any) -> Any:
        return jax.lax.bitwise_not(flag)

    with jax.disable_jit(False):
        programs = [jax.jit(harness_barrier).lower(flag).compile() for flag in flags]

    def finish() -> None:
        with jax.disable_jit(False):
            for program, flag in zip(programs, flags, strict=True):
                program(flag).block_until_ready()

    return finish


def covered(spans: Iterable[Span]) -> float:
    """The length of the union of sorted spans."""
    total, reached = 0.0, -np.inf
    for start, end in spans:
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def peak_bytes(call: Callable[[], object], devices: Sequence[Any]) -> int:
    """How far the memory in use rises on any one device during a call, its result included."""
    time.sleep(0.05)  # XLA frees the last call's buffers just after it returns the result.
    # The high-water mark cannot be reset, and loading and autotuning have raised it. So the gap
    # below it is filled, and whatever the call takes then moves the mark.
    ballast = []
    for device in devices:
        stats = _stats(device)
        if gap := stats["peak_bytes_in_use"] - stats["bytes_in_use"]:
            ballast.append(jax.device_put(np.zeros(gap, np.uint8), device).block_until_ready())
    before = [_stats(device)["bytes_in_use"] for device in devices]
    call()
    after = [_stats(device)["peak_bytes_in_use"] for device in devices]
    return int(max(high - low for high, low in zip(after, before, strict=True)))


def require_memory(size: int, what: str) -> None:
    """Skips the measurement if it would take more than half of the device's free memory."""
    stats = (jax and jax.local_devices()[0].memory_stats()) or {}
    free = stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)
    if "bytes_limit" in stats and size > free // 2:
        raise Skipped(
            f"{what} needs {mebibytes(size)}, over half of the {mebibytes(free)} free on the device"
        )


def _stats(device: Any) -> dict[str, int]:
    stats = device.memory_stats() or {}
    if "peak_bytes_in_use" not in stats:
        raise Unsupported("this device's allocator reports no peak")
    return stats
