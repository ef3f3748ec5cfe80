"""A project's suite, whatever the forms of its files."""

import gc
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..case import Case, Contender, Test
from ..faults import Fault, Unsupported, Unusable
from ..profiles import PROFILES, Profile
from ..version import Scope, version_of
from .cases import checked, import_file
from .scripts import import_case, script_case
from .sources import base_of, find_sources

_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]+")
_Found = dict[str, tuple[str, Case]]  # By name, each case with its source.


@dataclass(frozen=True)
class Folders:
    """Where things are, for the worker of one side."""

    suite: str = ""
    sources: Sequence[str] = ()  # The suite's files to import.
    benchmark_paths: Sequence[str] = ()  # The folders and files that hold the benchmarks' code.
    packages: Sequence[str] = ()  # The top-level modules under test.
    originals: dict[str, str] = field(default_factory=dict)  # Of the folders that are copies.
    arguments: dict[str, Any] = field(default_factory=dict)  # For `cases`.
    scratch: str = ""  # It outlasts the worker.
    pytest: Sequence[str] = ()  # Its options.
    ignore: Sequence[str] = ()  # Patterns for the cases to leave out.
    timed_import: str = ""


class Suite:
    """A file that cannot be imported costs only itself."""

    def __init__(self, profile: Profile, cases: Sequence[Case] = ()) -> None:
        self.profile, self._folders = profile, Folders()
        self.unimportable: dict[str, Fault] = {}
        self._at_hand = [("", case) for case in cases]
        self._modules: dict[str, ModuleType] = {}
        self._tests: Any = None
        self._abandon_loop: Callable[[], None] = lambda: None
        self._vouched: set[str] = set()

    def load(self, folders: Folders, importing: Callable[[Sequence[str]], None]) -> None:
        """`importing` is told whose code is about to run, in case the process does not survive."""
        self._folders, self._importing, path = folders, importing, Path(folders.suite)
        sys.path.append(str(Path.cwd()))  # As under `python -m pytest`.
        _seed()
        forms, scratch = find_sources(path) if folders.sources else {}, Path(folders.scratch)
        if tests := [source for source in folders.sources if "pytest" in forms.get(source, "")]:
            from .pytest_session import PausedSession

            self._tests = PausedSession(path, tests, importing, scratch, folders.pytest)
            self._at_hand += self._tests.cases()
            self.unimportable |= self._tests.unimportable
        for source in (source for source in folders.sources if forms.get(source) != "pytest"):
            with self._blaming(source):
                found = list(self._cases_in(base_of(path) / source, source, forms.get(source)))
                self._at_hand += [(source, case) for case in found]
        if folders.sources:
            self._at_hand = list(self._portable(self._at_hand))
        if folders.timed_import:
            self._at_hand.append(("", import_case(folders.timed_import)))

    def _cases_in(self, file: Path, source: str, form: str | None) -> Iterable[Case]:
        """Each form's loader needs packages that a side has only for that form."""
        if form == "script":
            return [script_case(file, source)]
        if form == "google":
            from . import google_suite

            self._abandon_loop = google_suite.abandon
            return google_suite.cases(file, source)
        if form in ("asv", "pytest+asv"):
            from . import asv_suite

            return asv_suite.cases(import_file(file), source, Path(self._folders.scratch))
        self._modules[source] = import_file(file)  # Its cases depend on the profile.
        return []

    def case(self, name: str) -> Case:
        if not (found := self._in_profile.get(name) or self._in_full.get(name)):
            raise Unsupported("the suite has no such case on this commit")
        return found[1]

    def contenders(
        self, full: bool = False, versions: str | None = None, outline: bool = False
    ) -> list[Contender]:
        """With `full`, also those that only the full profile has.

        The cases that match the pattern `versions` get theirs. With `outline`, these pass over the
        contents of arrays and objects.
        """
        return [
            Contender(
                case.name,
                name,
                self._version(case, name, outline)
                if versions is not None and re.search(versions, case.name)
                else "",
                case.metrics(name),
                own=name not in case.rivals,
                jit=case.implementation(name).jit,
                devices=case.devices,
                source=source,
                checks_itself=case.checks_itself(name),
                in_profile=case.name in self._in_profile,
            )
            for source, case in ((self._in_full if full else {}) | self._in_profile).values()
            for name in case.impls
        ]

    def declared(self, name: str) -> Any:
        """A constant, or a function's result, from a module of cases or from its package."""
        for module in self._modules.values():
            package = sys.modules.get(module.__package__ or "")
            if found := getattr(module, name, None) or getattr(package, name, None):
                return found() if callable(found) else found
        return None

    def rest(self) -> None:
        """Ends whatever the last case left running."""
        self._abandon_loop()
        if self._tests:
            self._tests.abandon()
        if self._folders.sources:  # Otherwise this is the user's own process.
            _seed()

    def close(self) -> None:
        """Tears down what the cases share."""
        if self._tests:
            self._tests.close()

    def files_under_test(self) -> set[str]:
        return {_file(x) for name, x in list(sys.modules.items()) if self._is_under_test(name)}

    def refuse_stray_imports(self) -> None:
        """Both sides would run the working tree's copy of such a file, and seem to agree."""
        copies = self._folders.originals
        originals = tuple(f"{folder}/" for folder in copies.values())
        elsewhere = (*copies, sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
        for name in sys.modules.keys() - self._vouched:
            file = _file(sys.modules[name])
            if file.startswith(originals) and not (file.startswith(elsewhere) or "/.asv/" in file):
                raise Unusable(
                    f"The benchmarks import {name} from the working tree, and not from the commit. "
                    "Take the working tree's own path out of sys.path."
                )
            self._vouched.add(name)

    @cached_property
    def _in_profile(self) -> _Found:
        return self._listed(self.profile)

    @cached_property
    def _in_full(self) -> _Found:
        return self._listed(PROFILES["full"].on(self.profile.platform))

    def _listed(self, profile: Profile) -> _Found:
        listed = list(self._at_hand)
        for source, module in self._modules.items():
            with self._blaming(source):
                if callable(declare := getattr(module, "cases", None)):
                    cases = declare(profile, **self._folders.arguments)
                    listed += [(source, checked(case)) for case in cases]
        if self._folders.sources:
            gc.freeze()  # A full collection over JAX's modules would land in some compile time.
        found: _Found = {}
        for source, case in listed:
            if any(re.search(pattern, case.name) for pattern in self._folders.ignore):
                continue
            if case.name in found:
                earlier = found[case.name][0]
                raise Unusable(f"Two cases are named {case.name!r}, in {earlier} and {source}.")
            found[case.name] = source, case
        return found

    @contextmanager
    def _blaming(self, source: str) -> Iterator[None]:
        self._importing([source])
        try:
            yield
        except (Exception, SystemExit) as error:
            self.unimportable[source] = Fault.of(error)
        self._importing([])

    def _version(self, case: Case, name: str, outline: bool) -> str:
        # A commit must not restart the series that would convict it, by changing its own objects.
        # A test was not written with versions in mind, and may refer to anything.
        everything = outline or isinstance(case.impls[name], Test)

        def is_opaque(value: object) -> bool:
            return everything or self._is_under_test(type(value).__module__)

        return version_of(case, name, Scope(self._is_suite, is_opaque, self._at_home))

    def _is_suite(self, module: ModuleType | None) -> bool:
        file = f"{_file(module)}/"
        return any(file.startswith(f"{path}/") for path in self._folders.benchmark_paths)

    def _is_under_test(self, module: str) -> bool:
        is_built = module.partition(".")[0] in {*self._folders.packages} - {"spbench_runner"}
        return is_built and not self._is_suite(sys.modules.get(module))

    def _at_home(self, text: str) -> str:
        for copy, original in self._folders.originals.items():
            text = text.replace(copy, original)
        return text

    def _portable(self, found: Iterable[tuple[str, Case]]) -> Iterator[tuple[str, Case]]:
        """A name holds its parameters, and must be public, unique and the same on both sides."""
        seen: Counter[str] = Counter()
        for source, case in found:
            name = _ADDRESS.sub("", case.name)
            for copy in self._folders.originals:
                name = name.replace(f"{copy}/", "")
            name = re.sub(r"(?<=://)[^/\s@]+@", "", name.replace(f"{Path.home()}/", "~/"))
            seen[name] += 1
            yield source, replace(case, name=name + f" #{seen[name]}" * (seen[name] > 1))


def _file(module: object) -> str:
    # Asking a lazy module for an attribute would import it.
    return str(getattr(module, "__dict__", {}).get("__file__") or "")


def _seed() -> None:
    """So that every process, and both sides of a comparison, draw the same inputs."""
    random.seed(0)
    np.random.seed(0)
