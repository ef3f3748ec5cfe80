"""Modules that define `cases(profile)`."""

import sys
from collections.abc import Mapping
from importlib import import_module, util
from pathlib import Path
from types import ModuleType

from ..case import Case, Implementation
from ..faults import Fault


def import_file(path: Path) -> ModuleType:
    root = path.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    if root != path.parent:
        sys.path[:0] = [str(root)] * (str(root) not in sys.path)
        name = ".".join(path.relative_to(root).with_suffix("").parts)
        return import_module(name.removesuffix(".__init__"))
    sys.path.append(str(root))
    # By its path, and under a name that no package has.
    name = f"suite_{path.parent.name}_{path.stem}".replace(".", "_")
    spec = util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def checked(case: Case) -> Case:
    if mistake := _mistake(case):
        raise Fault("failed", mistake)
    return case


def _mistake(case: object) -> str:
    if not isinstance(case, Case):
        return f"cases() gave a {type(case).__name__}, where a Case of this spbench was expected"
    if not (isinstance(case.name, str) and case.name):
        return f"a Case needs a name, not {case.name!r}"
    if not callable(case.inputs):
        return f"{case.name}: inputs has to be a function that gives a tuple of arrays"
    if not (isinstance(case.impls, Mapping) and case.impls):
        return f'{case.name}: give impls by name, as in impls={{"mine": function}}'
    for name, impl in case.impls.items():
        if not (isinstance(name, str) and (callable(impl) or isinstance(impl, Implementation))):
            return f"{case.name}: impls has to map names to functions or Implementations"
    return ""
