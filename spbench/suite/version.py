"""Fingerprints that follow a case's code and data, but not its comments, layout or types."""

import ast
import dataclasses
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_HARNESS = __name__.partition(".")[0]
# These decide whether and how strictly a case is measured, not what it computes.
_MACHINERY = {
    *(f"{__package__}.{name}" for name in ("case", "check", "machine", "memory")),
    f"{_HARNESS}.matrices.read",  # A file is known by its bytes.
}


def fingerprint(value: Any) -> str:
    """A hash of `value` and of the harness code and constants that it refers to."""
    return hashlib.sha256("\0".join(_describe(value, set())).encode()).hexdigest()[:16]


def _describe(value: Any, seen: set[Any]) -> Iterator[str]:
    if value is None or isinstance(value, bool | int | float | complex | str | bytes):
        yield repr(value)
    elif isinstance(value, Path):
        yield _file_digest(value)
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items"
        for item in value:
            yield from _describe(item, seen)
    elif isinstance(value, Mapping):
        yield from _describe([(key, value[key]) for key in sorted(value, key=str)], seen)
    elif isinstance(value, set | frozenset):
        yield from _describe(sorted(value, key=str), seen)
    elif isinstance(value, partial):
        yield from _describe((value.func, value.args, value.keywords), seen)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        # Defaults are left out, so that a new optional field changes no version.
        given = (f for f in dataclasses.fields(value) if getattr(value, f.name) is not f.default)
        yield from _describe({f.name: getattr(value, f.name) for f in given}, seen)
    elif callable(value):
        yield from _describe_code(inspect.unwrap(value), seen)


def _describe_code(code: Any, seen: set[Any]) -> Iterator[str]:
    module = getattr(code, "__module__", None) or ""
    ours = module.partition(".")[0] == _HARNESS and module not in _MACHINERY
    if not ours or not isinstance(code, FunctionType | type) or code in seen:
        yield getattr(code, "__name__", type(code).__name__)
        return
    seen.add(code)
    scope = dict(vars(sys.modules[module]))
    if isinstance(code, FunctionType):
        cells = (cell.cell_contents for cell in code.__closure__ or ())
        scope.update(zip(code.__code__.co_freevars, cells, strict=True))
        yield from _describe((code.__defaults__, code.__kwdefaults__), seen)
    key = code.__code__.co_firstlineno if isinstance(code, FunctionType) else code.__name__
    for definition in _definitions(inspect.getfile(code))[key]:
        yield ast.unparse(definition)
        for node in ast.walk(definition):
            if isinstance(node, ast.Name) and node.id in scope:
                yield from _describe(scope[node.id], seen)
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                owner = scope.get(node.value.id)
                if isinstance(owner, ModuleType) and owner.__name__.startswith(f"{_HARNESS}."):
                    yield from _describe(getattr(owner, node.attr, None), seen)


@cache
def _definitions(filename: str) -> dict[int | str, list[ast.AST]]:
    """A file's functions by first line and its classes by name, without docstrings or types."""
    found: dict[int | str, list[ast.AST]] = {}
    for node in ast.walk(ast.parse(Path(filename).read_bytes())):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault(first, []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(node.lineno, []).append(node)
        elif isinstance(node, ast.ClassDef):
            found.setdefault(node.name, []).append(node)
    return found


def _file_digest(path: Path) -> str:
    try:
        status = path.stat()
        return _content_digest(path, status.st_mtime_ns, status.st_size)
    except OSError:
        return "unreadable"  # Measuring it records the reason.


@cache
def _content_digest(path: Path, mtime_ns: int, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
