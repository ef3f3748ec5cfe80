"""Looks for an accelerator without JAX, and prints the extra that JAX needs to use it.

The Makefile runs it before anything is installed, so it uses the standard library alone.
"""

import shutil
import subprocess
import sys
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"
# Google's network and disk controllers have the same vendor, so the TPUs are listed.
_TPUS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083"}
_LEAST_DRIVERS = {"cuda13": 580, "cuda12": 525}


class Absent(Exception):
    """Why the platform cannot be used here."""


def cuda_extra() -> str:
    if not shutil.which("nvidia-smi"):
        raise Absent("there is no NVIDIA driver here (nvidia-smi is not on the PATH)")
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Absent(f"nvidia-smi does not run ({error})") from error
    major = done.stdout.strip().partition(".")[0]
    if done.returncode or not major.isdigit():
        words = " ".join((done.stdout + done.stderr).split())
        raise Absent(f"nvidia-smi finds no GPU ({words or 'it printed nothing'})")
    for extra, least in _LEAST_DRIVERS.items():
        if int(major) >= least:
            return extra
    raise Absent(f"NVIDIA's driver {major} is too old: JAX needs {min(_LEAST_DRIVERS.values())}")


def tpu_extra() -> str:
    for vendor in PCI_DEVICES.glob("*/vendor"):
        model = vendor.with_name("device")
        if vendor.read_text().strip() == _GOOGLE and model.read_text().strip() in _TPUS:
            return "tpu"
    raise Absent("there is no TPU among this machine's PCI devices")


def main(platform: str) -> int:
    """Prints the extra, or the reason and exits with 2. With no platform it takes any."""
    finders = {"cuda": cuda_extra, "tpu": tpu_extra}
    if platform and platform not in finders:
        print(f"JAX_PLATFORMS is {platform}. Use cuda or tpu, or cpu for no accelerator")
        return 2
    reasons = []
    for name in [platform] if platform else finders:
        try:
            print(finders[name]())
            return 0
        except Absent as reason:
            reasons.append(str(reason))
    asked = f"JAX_PLATFORMS is {platform}" if platform else "This needs an accelerator"
    print(f"{asked}, but {' and '.join(reasons)}. Nothing was installed or measured")
    return 2


if __name__ == "__main__":
    sys.exit(main("".join(sys.argv[1:2])))
