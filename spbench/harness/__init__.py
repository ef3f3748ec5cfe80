"""Measures a project's suite, and judges its commits. A suite imports only the names here.

A measured process imports this file too, perhaps on Python 3.10, so it holds nothing else.
"""

from spbench_runner import *  # noqa: F403
from spbench_runner import __all__ as __all__
