"""Reading a comparison back. A pull request may have written the file, so nothing is trusted."""

import json
import re
import sys
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from .comparison import FORMAT, VERDICTS, Comparison

MAX_BYTES = 16 * 2**20

_CHOICES = {
    "verdict": VERDICTS,
    "evidence": ("status", "identical", "exact", "paired"),
    "cores": ("", "one", "all"),
}
_SHARES = ("confidence", "false_alarm_rate")
_types = cache(get_type_hints)


def read_comparison(path: Path) -> Comparison:
    """What `Comparison.to_json` wrote, or a ValueError. Keys that it does not know are ignored."""
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    try:
        return _record(Comparison, _document(raw), "")
    except ValueError as error:
        raise ValueError(f"{path}: {error}.") from None


def _document(raw: bytes) -> dict[str, Any]:
    remedy = "Write one with 'spbench compare --json FILE'"
    if len(raw) > MAX_BYTES:
        raise ValueError(f"over {MAX_BYTES >> 20} MiB, too large for a comparison")
    if not raw.strip():
        raise ValueError(f"the file is empty. {remedy}")
    try:
        document = json.loads(raw, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON at line {error.lineno}: {error.msg}") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not {error.encoding} text") from None
    except RecursionError:
        raise ValueError("nested too deeply for a comparison") from None
    if not isinstance(document, dict) or not {"format", "cases"} <= document.keys():
        raise ValueError(f"not a comparison, which has 'format' and 'cases'. {remedy}")
    version = _value(int, document["format"], "format")
    if version > FORMAT:
        raise ValueError(f"format {version} is newer than this spbench's {FORMAT}. Upgrade spbench")
    if version != FORMAT:
        raise _wrong("format", version, str(FORMAT))
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:40]!r} occurs twice in one object")
        found[key] = value
    return found


def _record(kind: Any, value: Any, where: str) -> Any:
    if not isinstance(value, dict):
        raise _wrong(where, value, "an object")
    found = {}
    for field in fields(kind):
        name = f"{where}.{field.name}".lstrip(".")
        if field.name in value:
            found[field.name] = _value(_types(kind)[field.name], value[field.name], name)
            _check_meaning(field.name, found[field.name], name)
        elif field.default is MISSING:
            raise ValueError(f"{name} is missing")
    return kind(**found)


def _value(kind: Any, value: Any, where: str) -> Any:
    if kind is str:
        if not isinstance(value, str):
            raise _wrong(where, value, "text")
        return value
    if kind in (int, float):
        if type(value) not in (int, float) or not 0 <= value <= sys.float_info.max:
            raise _wrong(where, value, "a finite number of 0 or more")
        if kind is int and value % 1:
            raise _wrong(where, value, "a whole number")
        return kind(value)
    if isinstance(kind, UnionType):
        return None if value is None else _value(get_args(kind)[0], value, where)
    if get_origin(kind) is list:
        if not isinstance(value, list):
            raise _wrong(where, value, "a list")
        (item_kind,) = get_args(kind)
        return [_value(item_kind, item, f"{where}[{n}]") for n, item in enumerate(value)]
    if is_dataclass(kind):
        return _record(kind, value, where)
    raise TypeError(f"No rule reads {where}, a {kind}.")


def _check_meaning(key: str, value: Any, where: str) -> None:
    if key in _CHOICES and value not in _CHOICES[key]:
        raise _wrong(where, value, "one of " + ", ".join(map(repr, _CHOICES[key])))
    if key in _SHARES and value > 1:
        raise _wrong(where, value, "between 0 and 1")
    if key == "commit" and not re.fullmatch(r"[0-9a-f]{7,64}", value):
        raise _wrong(where, value, "a commit's hash")


def _wrong(where: str, value: Any, wanted: str) -> ValueError:
    containers: dict[type, str] = {dict: "an object", list: "a list"}
    shown = containers.get(type(value)) or json.dumps(value)[:60]
    return ValueError(f"{where} is {shown}, but must be {wanted}")
