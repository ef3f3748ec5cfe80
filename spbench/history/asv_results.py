"""Another project's asv results, format 2, as records. Nothing in the files is trusted."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from typing import Any

from .record import FOREIGN, Record
from .store import read_bytes

FORMAT = 2
MAX_BYTES = 32 * 2**20
MAX_RESULTS = 100_000  # In one file, over all benchmarks and combinations of parameters.
_MAX_TEXT_BYTES = 128 * 2**20  # Each of those results repeats its names.
_MAX_BRACKETS = 2_000_000  # An empty list is 2 bytes in the file, and 56 in memory.
_MAX_VALUES = 4_000_000  # Likewise for a number. Real samples fill MAX_BYTES with half as many.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(2200, 1, 1, tzinfo=UTC)
_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object"}
# asv tells a benchmark's type by its name, so one that benchmarks.json lacks still has a unit.
_BY_NAME = {
    r"time(raw)?_|Time(raw)?[A-Z_]": ("time", "seconds"),
    r"peakmem_|PeakMem[A-Z_]": ("peak_bytes", "bytes"),
    r"mem_|Mem[A-Z_]": ("value", "bytes"),
}


def read_benchmarks(path: Path) -> dict[str, dict[str, Any]]:
    """The entries of a benchmarks.json, which alone has units and the names of parameters."""
    entries = _document(path)
    _check_count(entries, MAX_RESULTS, "benchmarks")
    return {
        name: {
            "type": _of(str, entry.get("type"), f"the type of {name}"),
            "unit": _of(str, entry.get("unit"), f"the unit of {name}"),
            "param_names": _texts(entry.get("param_names"), f"the param_names of {name}"),
        }
        for name, entry in entries.items()
        if isinstance(entry, dict)
    }


def read_results(path: Path, benchmarks: Mapping[str, Mapping[str, Any]]) -> list[Record]:
    """A record per benchmark and combination of parameters, or a ValueError that says why not."""
    document = _document(path)
    columns = _texts(document.get("result_columns"), "result_columns")
    if "result" not in columns or not document.get("commit_hash"):
        raise ValueError("it has no 'result' column or no commit_hash")
    results = _of(dict, document.get("results"), "results")
    _check_count(results, MAX_RESULTS, "benchmarks")
    rows = {
        # Trailing nulls are dropped from a row.
        name: dict(zip(columns, _of(list, row, name), strict=False))
        for name, row in results.items()
    }
    shared = _environment(document, path)
    _check_size(rows, benchmarks, shared)
    starts = {
        name: _time(row.get("started_at"), f"the start of {name}") or shared["committed"] or _EPOCH
        for name, row in rows.items()
    }
    # asv writes a rerun over the same file, so the latest start tells the runs apart.
    where = json.dumps([shared[key] for key in ("machine", "lane", "commit")])
    digest = hashlib.sha256(where.encode()).hexdigest()[:16]
    run = f"asv-{digest}@{max(starts.values(), default=_EPOCH):%Y%m%dT%H%M%SZ}"
    return [
        Record(run=run, started=starts[name], **shared, **own)
        for name, row in rows.items()
        for own in _results(name, row, benchmarks.get(name, {}))
    ]


def origin(run: str) -> str | None:
    """What all the runs that came from one asv file share. None for any other run."""
    found = re.fullmatch(r"(asv-[0-9a-f]{16})@\w+", run)
    return found[1] if found else None


def _document(path: Path) -> dict[str, Any]:
    raw = read_bytes(path, MAX_BYTES)
    if raw.count(b"[") + raw.count(b"{") > _MAX_BRACKETS:
        raise ValueError(f"it has over {_MAX_BRACKETS:,} lists and objects")
    if raw.count(b",") > _MAX_VALUES:
        raise ValueError(f"it has over {_MAX_VALUES:,} values")
    try:
        document = json.loads(raw)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is cut short or not JSON ({error})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    version = document.get("version") if isinstance(document, dict) else None
    if not isinstance(version, int | float):
        raise ValueError("it has no asv format version")
    if version < FORMAT:
        raise ValueError(f"it has asv's old format {version}; run 'asv update' on its folder")
    if version != FORMAT:
        raise ValueError(f"it has asv's format {version}, newer than {FORMAT}; upgrade spbench")
    return document


def _environment(document: Mapping[str, Any], path: Path) -> dict[str, Any]:
    machine, requirements, variables = (
        _of(dict, document.get(key), key) for key in ("params", "requirements", "env_vars")
    )
    python = _of(str, document.get("python"), "python")
    # asv's name for the environment normally spells out all three, but a long one is hashed.
    name = _of(str, document.get("env_name"), "env_name")
    settings = [("py", python), *sorted(requirements.items()), *sorted(variables.items())]
    _check_count(settings, 1000, "settings in its environment")
    _check_count(name, 10_000, "characters in env_name")
    unsaid = [f"{key}={value}" for key, value in settings if f"{key}{value or ''}" not in name]
    named = variables.get("JAX_PLATFORMS") or variables.get("JAX_PLATFORM_NAME")
    platform = _of(str, named, "the platform").partition(",")[0].strip().lower()
    pins = {key.removeprefix("pip+"): pin for key, pin in requirements.items()}
    return {
        "commit": _of(str, document["commit_hash"], "commit_hash"),
        "committed": _time(document.get("date"), "date"),
        "machine": _of(str, machine.get("machine"), "machine") or path.absolute().parent.name,
        "platform": platform,
        "device": str(machine.get("cpu") or "") if platform in ("", "cpu") else "",
        "lane": " ".join([name, *unsaid]).strip(),
        "python": python,
        "jax": _of(str, pins.get("jax"), "jax"),
        "jaxlib": _of(str, pins.get("jaxlib"), "jaxlib"),
        "timer": "asv",
        "impl": FOREIGN,
    }


def _check_count(items: Sized, most: int, what: str) -> None:
    if len(items) > most:
        raise ValueError(f"it has over {most:,} {what}")


def _check_size(
    rows: Mapping[str, Any], benchmarks: Mapping[str, Any], shared: Mapping[str, Any]
) -> None:
    """A null result stands for every combination, so a short file can describe any number."""
    results = text = 0
    common = len(json.dumps(list(shared.values()), default=str))
    for name, row in rows.items():
        axes, entry = _axes(name, row), benchmarks.get(name, {})
        count = 1
        for axis in axes:
            count = min(count * len(axis), MAX_RESULTS + 1)
        results += count
        if results > MAX_RESULTS:
            raise ValueError(f"its parameters combine to over {MAX_RESULTS:,} results")
        longest = sum(max(map(len, map(json.dumps, axis)), default=0) + 16 for axis in axes)
        own = [name, row.get("version"), entry.get("param_names"), entry.get("unit")]
        text += count * (common + 2 * longest + len(json.dumps(own)))
        if text > _MAX_TEXT_BYTES:
            raise ValueError(f"its names would expand to over {_MAX_TEXT_BYTES >> 20} MiB")


def _results(name: str, row: Mapping[str, Any], entry: Mapping[str, Any]) -> Iterator[dict]:
    axes = _axes(name, row)
    names = entry.get("param_names", [])
    # The entry describes today's benchmark, which may have gained or lost a parameter.
    if not len(set(names)) == len(names) == len(axes):
        names = [f"param{n}" for n in range(1, len(axes) + 1)]
    metric, unit = _metric(name, entry)
    version = _of(str, row.get("version"), f"the version of {name}")
    values, samples, numbers = (
        # As in asv: a combination that is listed twice has its last value, and a missing one none.
        dict(zip(product(*axes), _of(list, row.get(key), f"the {key} of {name}"), strict=False))
        for key in ("result", "samples", "stats_number")
    )
    for key in dict.fromkeys(product(*axes)):
        yield {
            "case": f"{name}({', '.join(key)})" if key else name,
            "case_version": version,
            "params": json.dumps(dict(zip(names, key, strict=True))),
            "metric": metric,
            "unit": unit,
            **_outcome(values.get(key), samples.get(key), numbers.get(key)),
        }


def _axes(name: str, row: Mapping[str, Any]) -> list[list[str]]:
    what = f"the parameters of {name}"
    axes = _of(list, row.get("params"), what)
    _check_count(axes, 100, "parameters in one benchmark")
    return [_texts(axis, what) for axis in axes]


def _metric(name: str, entry: Mapping[str, Any]) -> tuple[str, str]:
    unit = entry.get("unit")
    if not unit:
        function = name.rpartition(".")[2]
        return next((v for form, v in _BY_NAME.items() if re.match(form, function)), ("value", ""))
    if entry.get("type") == "peakmemory":
        return "peak_bytes", unit
    return "time" if unit == "seconds" else "value", unit


def _outcome(result: Any, samples: Any, number: Any) -> dict[str, Any]:
    if result is None:
        return {"status": "failed", "reason": "it failed or timed out; asv keeps no reason"}
    if isinstance(result, float) and math.isnan(result):
        return {
            "status": "skipped",
            "reason": "it was skipped or not selected; asv keeps no reason",
        }
    if (value := _finite(result)) is None:
        return {"status": "failed", "reason": "its result is not a finite number"}
    finite = map(_finite, samples) if isinstance(samples, list) else ()
    calls = _finite(number) or 0
    return {
        "value": value,
        "samples": tuple(sample for sample in finite if sample is not None),
        "number": int(calls) if 0 < calls < 2**63 else 0,
    }


def _finite(value: Any) -> float | None:
    with suppress(OverflowError):
        if isinstance(value, int | float) and math.isfinite(value):
            return float(value)
    return None


def _time(milliseconds: Any, what: str) -> datetime | None:
    if milliseconds is None:
        return None
    if _finite(milliseconds) is None or not 0 <= milliseconds < LATEST.timestamp() * 1000:
        raise ValueError(f"{what[:200]} is not a time in milliseconds")
    return _EPOCH + timedelta(milliseconds=milliseconds)


def _texts(value: Any, what: str) -> list[str]:
    if not all(isinstance(item, str) for item in _of(list, value, what)):
        raise ValueError(f"{what[:200]} must be text")
    return value or []


def _of(kind: type, value: Any, what: str) -> Any:
    """The value if it is of this kind, and an empty one for null."""
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"{what[:200]} must be {_KINDS[kind]}")
    return kind() if value is None else value
