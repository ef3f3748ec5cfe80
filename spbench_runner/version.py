"""Versions that follow what is measured: code and data, but not names, comments or messages."""

import copyreg
import dataclasses
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from .case import Case, Implementation, Test
from .tokens import tokens_of

_Code = TypeVar("_Code", bound=Callable[..., object])

_PLAIN = int | float | complex | str | bytes | range | np.dtype | None
_UNVERSIONED: set[object] = set()
_VERSIONED: set[str] = set()
# Raise this when a new way of measuring could move figures, or the move would pass for a step.
_METHOD = 2


def unversioned(code: _Code) -> _Code:
    """Marks a function or class whose text is no part of a version, such as a file's reader."""
    _UNVERSIONED.add(code)
    return code


def versioned(package: ModuleType) -> None:
    """Makes a part of the package under test count in versions, since it builds the inputs."""
    _VERSIONED.add(f"{package.__name__}.")


@dataclasses.dataclass(frozen=True)
class Scope:
    """What a version looks into.

    An `opaque` array counts only by its shape and type, and any other such object by its class.
    `at_home` rewrites a path in a side's copy, which differs from run to run, to the original's.
    """

    is_suite: Callable[[ModuleType], bool] = lambda _: False
    opaque: Callable[[object], bool] = lambda _: False
    at_home: Callable[[str], str] = str


def version_of(case: Case, name: str, scope: Scope) -> str:
    """`INPUTS.CODE`. Implementations whose first parts agree were given the same problem."""

    def measured(impl: Implementation | None) -> object:
        if isinstance(impl, Test):
            return impl.run
        return impl and (
            (impl.load, impl.prepare, impl.run, impl.jit, impl.context, measured(impl.otherwise))
        )

    parts = (case.inputs, case.devices, case.x64), (_METHOD, measured(case.implementation(name)))
    return ".".join(fingerprint(part, scope)[:8] for part in parts)


def is_version(text: str) -> bool:
    """Whether `version_of` could have made it. A history may hold anyone's labels."""
    return bool(re.fullmatch(r"[0-9a-f]{8}\.[0-9a-f]{8}", text))


def fingerprint(value: object, scope: Scope | None = None) -> str:
    """A hash of `value`, and of whatever it refers to. Only the suite's code is read."""
    digest, scope = hashlib.sha256(), scope or Scope()
    for token in _Walk(scope).value(value):
        digest.update(scope.at_home(token).encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()


class _Walk:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._opaque = scope, scope.opaque
        self._inside: set[int] = set()
        self._read: dict[object, int] = {}

    def _is_suite(self, module: ModuleType) -> bool:
        return f"{module.__name__}.".startswith(tuple(_VERSIONED)) or self._scope.is_suite(module)

    def value(self, value: object) -> Iterator[str]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif id(value) not in self._inside:  # Or it holds itself.
            self._inside.add(id(value))
            yield from self._parts(value)
            self._inside.remove(id(value))

    def _parts(self, value: Any) -> Iterator[str]:
        if isinstance(value, Path):
            yield _file_digest(value)
        elif isinstance(value, ModuleType):
            yield "" if self._is_suite(value) else value.__name__
        elif isinstance(value, tuple | list):
            yield f"{len(value)} items"
            for item in value:
                yield from self.value(item)
        elif isinstance(value, type | FunctionType):
            yield from self._code(inspect.unwrap(value))
        elif type(value) not in _UNVERSIONED:
            yield from self.value(_outline(value) if self._opaque(value) else _contents(value))

    def _code(self, code: Any) -> Iterator[str]:
        if code in _UNVERSIONED:
            return
        module = sys.modules.get(getattr(code, "__module__", None) or "")
        if not (module and self._is_suite(module) and isinstance(code, type | FunctionType)):
            yield _foreign_name(code)
        elif code in self._read:
            yield f"definition {self._read[code]}"
        else:
            self._read[code] = len(self._read)
            yield from self._definition(code, module)

    def _definition(self, code: type | FunctionType, module: ModuleType) -> Iterator[str]:
        scope = dict(vars(module))
        if isinstance(code, FunctionType):
            for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
                with suppress(ValueError):  # The variable was never set.
                    scope[name] = cell.cell_contents
            yield from self.value((code.__defaults__, list((code.__kwdefaults__ or {}).values())))
        numbers: dict[str, int] = {}
        tokens, local = tokens_of(getattr(code, "__code__", code))
        for token in tokens:
            if isinstance(token, str):
                yield token
                continue
            name, attribute = token
            if name in local:
                yield f"variable {numbers.setdefault(name, len(numbers))}.{attribute}"
            elif isinstance(owner := scope.get(name), ModuleType) and self._is_suite(owner):
                yield from self.value(getattr(owner, attribute, None))
            else:
                yield from self.value(scope.get(name, name))
                yield from filter(None, [attribute])


def _outline(value: Any) -> object:
    if type(value) is dict or isinstance(value, partial | MethodType):
        return _contents(value)
    with suppress(Exception):
        if callable(value) and hasattr(value, "__wrapped__"):
            return value.__wrapped__
        if hasattr(value, "__array__"):
            return str(value.dtype), str(value.shape)
    return type(value)


def _contents(value: Any) -> object:
    """Any object in plainer terms, which should outlast an upgrade of the library that made it."""
    if isinstance(value, Mapping):
        return [(key, value[key]) for key in value]
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, partial):
        return value.func, value.args, sorted(value.keywords.items())
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if dataclasses.is_dataclass(value):
        # Defaults are left out, so that a new optional field changes no version.
        given = (f for f in dataclasses.fields(value) if getattr(value, f.name) is not f.default)
        return type(value), [(f.name, getattr(value, f.name)) for f in given]
    if callable(value) and hasattr(value, "__wrapped__"):
        return value.__wrapped__
    if callable(value) and hasattr(value, "__name__"):
        return _foreign_name(value)
    with suppress(Exception):
        if hasattr(value, "__array__") and (array := np.asarray(value)).dtype != object:
            return array.dtype, array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    with suppress(Exception):
        if isinstance(value, Sized) and not hasattr(value, "__dict__"):
            return list(value)  # type: ignore[call-overload]
    with suppress(Exception):
        reduce = copyreg.dispatch_table.get(type(value), lambda value: value.__reduce_ex__(4))
        state = reduce(value)[1:]  # What pickle would store.
        return type(value), [list(x) if isinstance(x, Iterator) else x for x in state]
    return type(value)  # A lock, a file or the like.


def _foreign_name(code: object) -> str:
    package = (getattr(code, "__module__", None) or "").partition(".")[0]
    package = (
        "" if package in ("spbench", "spbench_runner") else package
    )  # Code moves between them.
    return f"{package}.{getattr(code, '__name__', type(code).__name__)}"


def _file_digest(path: Path) -> str:
    try:
        status = path.stat()
        return _content_digest(path, status.st_mtime_ns, status.st_size)
    except OSError:
        return "unreadable"  # Measuring it records the reason.


@cache
def _content_digest(path: Path, mtime_ns: int, size: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
