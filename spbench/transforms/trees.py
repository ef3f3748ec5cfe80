"""The type of users' arguments and results."""

from typing import Any

PyTree = Any
