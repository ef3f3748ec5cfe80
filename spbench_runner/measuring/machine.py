"""The host's hardware, described without its name."""

import os
import platform
import re
from pathlib import Path


def thread_count() -> int:
    """The cores that this process may use, which is the size of XLA's pool."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cpu_model() -> str:
    return _cpu_info().get("model name") or platform.processor() or platform.machine()


def machine_name(jax_platform: str, device: str) -> str:
    """Such as `amd-epyc-f26m2-2c-cpu`, or `amd-epyc-f26m2-16c-cuda-nvidia-h100`."""
    info = _cpu_info()
    model = re.sub(r"\((R|TM)\)|\b(CPU|Processor|\d+-Core)\b|@.*", "", cpu_model(), flags=re.I)
    # Virtual machines give unlike generations one model name, but keep these numbers.
    generation = f"f{info['cpu family']}m{info.get('model', '')}" if "cpu family" in info else ""
    accelerator = "" if jax_platform == "cpu" else device
    words = f"{model} {generation} {os.cpu_count()}c {jax_platform} {accelerator}"
    return "-".join(re.findall(r"[a-z0-9]+", words.lower()))


def _cpu_info() -> dict[str, str]:
    try:
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        return {}
    fields = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}
