"""Every case, from every module in `families`."""

import pkgutil
import re
from importlib import import_module

from . import families
from .case import Case
from .profiles import Profile


def cases(profile: Profile, pattern: str = "") -> dict[str, Case]:
    """The cases whose names match a regular expression. This builds no input."""
    selects = re.compile(pattern).search
    return {
        case.name: case
        for family in pkgutil.iter_modules(families.__path__)
        for case in import_module(f"{families.__name__}.{family.name}").cases(profile)
        if selects(case.name)
    }
