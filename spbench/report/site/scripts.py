"""The page's data, as scripts: a page on file:// may load those, but no JSON."""

import hashlib
import json
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...history.groups import grouped
from ..cases import BASELINES, impl_order
from .latest import Reading
from .moves import Move
from .steps import Mark

_COLUMNS = (
    "time",
    "peak_bytes",
    "temp_bytes",
    "compile",
    "trace",
    "import",
    "prepare",
    "compilations",
)


def digest(*parts: object) -> str:
    """A name that stays the same from report to report, and is safe in a path and a URL."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def table_rows(
    readings: list[Reading], deleted: Collection[tuple[str, str]], moves: list[Move]
) -> list[dict[str, object]]:
    """A row for each implementation's newest result. A figure that it lacks is left out."""
    rows = []
    moved = grouped(moves, lambda move: (move.env, move.case, move.impl))
    for reading in readings:
        for impl, result in reading.results.items():
            if impl not in reading.newest:
                continue
            figures = {name: result.metrics.get(name) for name in _COLUMNS}
            figures |= {name: result.speedup.get(name) for name in BASELINES if name != impl}
            figures |= {"noise": result.noise, "colours": reading.figure("colours", impl)}
            row = {"env": reading.env, "point": reading.point, "case": reading.case, "impl": impl}
            row |= {"status": result.status, "reason": result.reason}
            if (reading.case, impl) in deleted:
                row["removed"] = True
            intervals = {"time": result.interval, **result.speedup_interval}
            row["intervals"] = {k: v for k, v in intervals.items() if v and v[1] < math.inf}
            if other := next((name for name in result.metrics if name not in _COLUMNS), None):
                figures["value"], row["unit"] = result.metrics[other], result.units[other]
            # The row's time, unless another of its figures is all that moved.
            if own := moved.get((reading.env, reading.case, impl)):
                move = max(own, key=lambda move: move.stands_out)
                figures["moved"] = move.ratio or (1e9 if move.after > move.before else 0)
                told = ("change", "detail", "since", "stands_out")
                row["move"] = {name: getattr(move, name) for name in told}
            rows.append(row | {k: v for k, v in figures.items() if v is not None and v < math.inf})
    return rows


def history_file(env_key: str, case: str) -> str:
    return f"history/{digest(env_key, case)}.js"


def history_scripts(
    history: pd.DataFrame, env_keys: Mapping[int, str], marks: Mapping[tuple[int, str], list[Mark]]
) -> Iterator[tuple[str, bytes]]:
    """A file for each case in each environment, with all its series and their steps."""
    names = ["env", "case", "impl", "metric", "unit", "case_version", "device_count"]
    number = history.groupby(names, observed=True, sort=False).ngroup().to_numpy()
    points, values = history["point"].to_numpy(), history["value"].to_numpy()
    order = np.lexsort((points, number))
    starts = np.flatnonzero(np.diff(number[order], prepend=-1))
    heads = history[names].iloc[order[starts]].to_dict("records")
    everything = zip(heads, np.split(order, starts[1:]), strict=True)
    for (env, case), members in grouped(everything, lambda s: (s[0]["env"], s[0]["case"])).items():
        series = [
            {name: head[name] for name in ("impl", "metric", "unit")}
            | {"version": head["case_version"]}
            | {"points": points[rows].tolist(), "values": _short(values[rows])}
            for head, rows in sorted(members, key=lambda member: impl_order(member[0]["impl"]))
        ]
        content = {"series": series, "steps": list(map(asdict, marks.get((env, case), [])))}
        file = history_file(env_keys[env], case)
        yield file, _script(file, content)


def side_scripts(
    history: pd.DataFrame, envs: Mapping[int, tuple[str, str]]
) -> Iterator[tuple[dict[str, object], bytes]]:
    """Each JAX release in each environment, with its latest figures. `envs` has keys and labels."""
    columns = ["case", "impl", "metric", "case_version", "value", "low", "high", "point"]
    wanted = history["metric"].isin(["time", "peak_bytes"]) & (history["value"] > 0)
    rows = history.loc[wanted, ["env", "jax", *columns]].sort_values("point", kind="stable")
    rows = rows.drop_duplicates(["env", "jax", "case", "impl", "metric"], keep="last")
    faults = _last_faults(history)
    sides = rows.groupby(["env", "jax"], observed=True)
    for (env, jax), own in sorted(sides, key=lambda side: (side[0][0], -side[1]["point"].max())):
        key, label = envs[env]
        key, label = (digest(key, jax)[:8], f"{label} · JAX {jax}") if jax else (key, label)
        file = f"sides/{key}.js"
        figures = {
            name: _short(own[name].to_numpy()) if name in columns[4:7] else own[name].tolist()
            for name in columns
        }
        content = {"figures": figures, "faults": faults.get((env, jax), [])}
        yield {"key": key, "env": int(env), "label": label, "file": file}, _script(file, content)


def _last_faults(history: pd.DataFrame) -> dict[tuple[int, str], list[dict[str, Any]]]:
    """By environment and JAX release, the last fault of each implementation on each case."""
    key = ["env", "jax", "case", "impl"]
    rows = history.loc[history["status"] != "ok", [*key, "point", "status", "reason"]]
    rows = rows.sort_values("point", kind="stable").drop_duplicates(key, keep="last")
    return grouped(rows.to_dict("records"), lambda row: (row["env"], row["jax"]))


def _script(file: str, content: object) -> bytes:
    return f"receiveFile({literal(file)}, {literal(content)});\n".encode()


def _short(values: NDArray[np.float64]) -> list[float | None]:
    """To six digits, which is finer than a plot and under half the text."""
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values.tolist()]


def literal(data: object) -> str:
    """JSON, escaped so that it would stay data even if someone pasted it into a page."""
    return json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
