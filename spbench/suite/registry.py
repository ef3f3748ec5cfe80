"""Every case, from every module in `families`."""

import pkgutil
import re
from dataclasses import replace
from importlib import import_module
from types import ModuleType

from . import families
from .case import Case
from .cusparse import with_cusparse
from .profiles import Profile


def cases(profile: Profile, pattern: str = "") -> dict[str, Case]:
    """The cases whose names match a regular expression. This builds no input."""
    selects = re.compile(pattern).search
    every = (case for family in _families() for case in family.cases(profile))
    if profile.platform == "cuda":
        every = (_with_rival(case) for case in every)
    return {case.name: case for case in every if selects(case.name)}


def pull_request_names() -> list[str]:
    """The cases that a pull request gets by default. The full profile has them all."""
    return [name for family in _families() for name in getattr(family, "PULL_REQUEST", ())]


def _with_rival(case: Case) -> Case:
    return case if case.family == "shard" else replace(case, impls=with_cusparse(case.impls))


def _families() -> list[ModuleType]:
    found = pkgutil.iter_modules(families.__path__)
    return [import_module(f"{families.__name__}.{family.name}") for family in found]
