"""How much memory is free, and how much one call takes."""

import ctypes
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from ..faults import Skipped, Unsupported

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_PR_SET_THP_DISABLE = 41
_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


def require_memory(size: int, what: str) -> None:
    """Skips the measurement if it would take more than half of the free memory."""
    if size > _free_bytes() // 2:
        release()
    if size > (free := _free_bytes()) // 2:
        raise Skipped(f"{what} needs {mebibytes(size)}, over half of the {mebibytes(free)} free")


def release() -> None:
    """Gives freed memory back to the system, which a worker never does by itself."""
    with suppress(AttributeError):  # Only glibc holds on to it.
        ctypes.CDLL(None).malloc_trim(0)


def mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


def _free_bytes() -> int:
    free = int(psutil.virtual_memory().available)
    # In a container the host's figure can be far above what this process may use.
    for name in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limit = int(Path("/sys/fs/cgroup", name).read_text())
            free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def peak_bytes(call: Callable[[], object]) -> int:
    """How far resident memory rises during one call, its result included."""
    _settle()
    try:
        # Without the trim, the call would reuse freed pages that are still resident.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before, high_water = _resident_bytes()
    except (AttributeError, OSError) as error:
        raise Unsupported("peak memory needs glibc and a writable clear_refs") from error
    if high_water > before + 2**20:
        raise Unsupported("this kernel does not reset the resident high-water mark")
    # A huge page would count as 2 MiB or as nothing, by the luck of where a buffer lies.
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    try:
        result = call()
        after = max(_resident_bytes())
    finally:
        prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))
    del result
    release()  # Later calls should not inherit the small pages.
    return max(after - before, 0)


def _settle() -> None:
    """XLA frees the last call's buffers just after it returns, or later on a busy machine."""
    for _ in range(40):
        time.sleep(0.005)
        with suppress(OSError):  # A thread may end meanwhile.
            states = [path.read_bytes() for path in Path("/proc/self/task").glob("*/stat")]
            if sum(b") R " in state for state in states) <= 1:
                return


def _resident_bytes() -> tuple[int, int]:
    fields = dict(re.findall(r"(Vm\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    return int(fields["VmRSS"]) * 1024, int(fields["VmHWM"]) * 1024
