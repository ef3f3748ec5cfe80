"""All that runs inside a measured process. It needs Python 3.10, NumPy, and JAX if that is there.

A suite imports the names below, from here or from `spbench.harness`.
"""

from .case import Arguments, Case, Facts, Implementation
from .check import Expected, check_close
from .faults import Skipped, Unsupported, Unusable, Wrong
from .measuring.machine import thread_count
from .measuring.memory import require_memory
from .profiles import Profile
from .version import unversioned, versioned

__all__ = [
    "Arguments",
    "Case",
    "Expected",
    "Facts",
    "Implementation",
    "Profile",
    "Skipped",
    "Unsupported",
    "Unusable",
    "Wrong",
    "check_close",
    "require_memory",
    "thread_count",
    "unversioned",
    "versioned",
]
