"""A project's suite, inside a worker."""

import gc
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..case import Case, Contender
from ..profiles import Profile
from ..version import version_of

_HARNESS = Path(__file__).resolve().parents[1]


class Suite:
    def __init__(self, path: Path, package: str, arguments: Mapping[str, object]) -> None:
        self.package, self._arguments, self._path = package, arguments, path.resolve()
        self._cases: dict[Profile, dict[str, Case]] = {}
        if self._path.is_relative_to(_HARNESS.parent):
            # Under the harness's own name, which may be an alias.
            self._folder = _HARNESS.parent
            parts = self._path.relative_to(self._folder).with_suffix("").parts
            self.module = import_module(".".join([__name__.partition(".")[0], *parts]))
        else:
            self._folder = self._path.parent
            sys.path.append(str(self._folder))
            self.module = import_module(self._path.stem)

    def cases(self, profile: Profile) -> dict[str, Case]:
        """This builds no input."""
        if profile not in self._cases:
            found = self.module.cases(profile, **self._arguments)
            self._cases[profile] = {case.name: case for case in found}
            gc.freeze()  # A full collection over JAX's modules would land in some compile time.
        return self._cases[profile]

    def contenders(self, profile: Profile, pattern: str, versions: bool) -> list[Contender]:
        return [
            Contender(
                case.name,
                name,
                version_of(case, name, self._holds) if versions else "",
                case.implementation(name).metrics,
                own=name not in case.rivals,
                jit=case.implementation(name).jit,
                devices=case.devices,
            )
            for case in self.cases(profile).values()
            if re.search(pattern, case.name)
            for name in case.impls
        ]

    def _holds(self, module: ModuleType) -> bool:
        """Whether this is the suite's code: neither a library, the harness, nor under test."""
        top, file = module.__name__.partition(".")[0], str(getattr(module, "__file__", ""))
        if top == self.module.__name__.partition(".")[0]:
            return not file.startswith(f"{_HARNESS}/")
        inside = file.removeprefix(f"{self._folder}/")
        return top != self.package and inside != file and "-packages/" not in inside
