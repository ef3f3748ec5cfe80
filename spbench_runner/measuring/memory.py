"""How much memory is free, and how much one call takes."""

import ctypes
import mmap
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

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


def resident_bytes() -> int:
    """Zero where the system does not say."""
    return _sizes("/proc/self/status").get("VmRSS", 0)


def _free_bytes() -> int:
    # Where the system does not say what is free, half of what it has is taken to be.
    whole = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    free = _sizes("/proc/meminfo").get("MemAvailable", whole // 2)
    # In a container the host's figure can be far above what this process may use.
    for name in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limit = int(Path("/sys/fs/cgroup", name).read_text())
            free = min(free, limit - resident_bytes())
    return free


def peak_bytes(call: Callable[[], object]) -> int:
    """How far resident memory rises during one call, its result included."""
    time.sleep(0.005)  # XLA frees the last call's buffers just after it returns the result.
    with _small_pages():
        try:
            # Without the trim, the call would reuse freed pages that are still resident.
            ctypes.CDLL(None).malloc_trim(0)
            _trim_last_huge_page()
            Path("/proc/self/clear_refs").write_text("5")
            before, high_water = _now_and_at_most()
        except (AttributeError, OSError) as error:
            raise Unsupported("peak memory needs glibc and a writable clear_refs") from error
        if high_water > before + 2**20:
            raise Unsupported("this kernel does not reset the resident high-water mark")
        result = call()
        after = max(_now_and_at_most())
    del result
    release()  # Later calls should not inherit the small pages.
    return max(after - before, 0)


@contextmanager
def _small_pages() -> Iterator[None]:
    """A huge page would count as 2 MiB or as nothing, by the luck of where a buffer lies."""
    prctl = getattr(ctypes.CDLL(None), "prctl", lambda *_: None)
    prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    try:
        yield
    finally:
        prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))


class _HeapFigures(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (
        ("others", ctypes.c_size_t * 8),
        ("free", ctypes.c_size_t),
        ("top", ctypes.c_size_t),
    )


def _trim_last_huge_page() -> None:
    """glibc trims the heap's end by whole huge pages, and a call could use the rest unseen."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallinfo2"):  # Then it is too old to ask for them.
        return
    libc.mallinfo2.restype, libc.malloc.restype = _HeapFigures, ctypes.c_void_p
    heap = libc.mallinfo2()
    # No hole can hold a block of this size, so it begins with the heap's free end.
    if block := libc.malloc(ctypes.c_size_t(heap.free + 2 * mmap.PAGESIZE)):
        start = ctypes.c_void_p(block + -block % mmap.PAGESIZE)
        libc.madvise(start, ctypes.c_size_t(heap.top), mmap.MADV_DONTNEED)
        libc.free(ctypes.c_void_p(block))


def _now_and_at_most() -> tuple[int, int]:
    sizes = _sizes("/proc/self/status")
    return sizes["VmRSS"], sizes["VmHWM"]


def _sizes(file: str) -> dict[str, int]:
    text = Path(file).read_text() if Path(file).exists() else ""
    return {name: int(size) * 1024 for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
