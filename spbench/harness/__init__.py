"""Measures a project's suite of cases, and judges its commits. A suite imports only these names.

A worker may load this package under an alias (see `workers.boot`), so its imports are relative.
"""

from .case import Arguments, Case, Facts, Implementation
from .check import Expected, check_close
from .faults import Skipped, Unsupported, Wrong
from .measuring.machine import thread_count
from .measuring.memory import require_memory
from .profiles import Profile
from .project import Project
from .version import unversioned

__all__ = [
    "Arguments",
    "Case",
    "Expected",
    "Facts",
    "Implementation",
    "Profile",
    "Project",
    "Skipped",
    "Unsupported",
    "Wrong",
    "check_close",
    "require_memory",
    "thread_count",
    "unversioned",
]
