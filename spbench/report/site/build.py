"""Putting the page, its data and its scripts together."""

import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlencode

import jinja2
import numpy as np
import pandas as pd
from plotly.offline import get_plotlyjs

from ...history.record import FOREIGN
from ...history.regressions import Accepted, scan
from ...history.trials import Trial
from ...stats.steps import SHORTEST
from ..cases import BASELINES, impl_order, operation_of
from ..overview import AGAINST, OURS
from . import folder, moves, scripts, terms, wording
from .environments import environments
from .gaps import STOCK, gaps
from .latest import Reading, fullest, latest_readings, numbered
from .looks import look
from .steps import place_steps

_ASSETS = files(__package__) / "assets"
_SCRIPTS = tuple(
    f"{name}.js"
    for name in ("common", "address", "plots", "figures", "table", "history", "compare", "start")
)
_FIGURES = ("operations", "crossovers", "scaling")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "assets"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "counted": wording.counted,
    "ratio": wording.ratio,
    "speedup": wording.speedup,
    "reach": wording.reach,
}


def write_site(
    history: pd.DataFrame,
    out: Path,
    *,
    accepted: Sequence[Accepted] = (),
    trials: Sequence[Trial] = (),
    cases: re.Pattern[str] | None = None,
    margin_of: Callable[[str], float] = lambda _: 0,
    asv_site: Path | None = None,
    is_reference: bool = False,
) -> Path:
    """Writes the report of a history, in which some case matches `cases`. Returns its page."""
    folder.check_index(out)
    found = scan(history, accepted, cases, trials, margin_of)
    history = numbered(history.reset_index(drop=True))
    runs = history.iloc[np.unique(history["point"], return_index=True)[1]]
    if cases:
        history = history[history["case"].isin(list(filter(cases.search, history.case.unique())))]
    cards, marks = place_steps(found, runs)
    project = history["project"].iloc[-1]
    is_sparse = not project and not (history["impl"] == FOREIGN).all()
    every = latest_readings(history)
    readings = _current(every, found.deleted)
    dated = runs.assign(date=runs["started"].dt.strftime("%Y-%m-%d"))
    points = dated[["date", "commit", "dirty", "jax"]].to_dict("records")
    envs = list(environments(runs, points, fullest(readings), is_sparse))
    moved = [] if is_sparse else moves.moves(history, readings)
    last_points = history.groupby("env")["point"].max().to_dict()
    keys = {env.number: env.key for env in envs}

    def link(env: int, case: str, **more: str) -> str:
        return "#" + urlencode({"case": case, "env": keys[env], **more})

    histories = dict(scripts.history_scripts(history, keys, marks))
    sides = list(scripts.side_scripts(history, {env.number: (env.key, env.label) for env in envs}))
    loaded_later = histories | {str(side["file"]): script for side, script in sides}
    assets = {name: (_ASSETS / name).read_bytes() for name in ("style.css", *_SCRIPTS)}
    assets["plotly.js"] = get_plotlyjs().encode()
    first = link(every[0].env, every[0].case)
    if lead := next((step for card in cards for step in card.steps if step.has_history), None):
        first = link(lead.env, lead.case, metric=lead.metric)
    baselines = BASELINES if is_sparse else {}
    impls = sorted(history["impl"].unique(), key=impl_order)
    meanings = {
        x: terms.IMPLEMENTATIONS[x] for x in impls if is_sparse and x in terms.IMPLEMENTATIONS
    }
    about = {r.case: terms.case(r.summary) for r in every if is_sparse}
    data = {
        "baselines": baselines,
        "folder": folder.FILES,
        "stamp": _stamp(b"".join(loaded_later.values())),
        "looks": [(impl, look(impl)) for impl in impls],
        "meanings": list(meanings.items()),
        "about": [pair for pair in about.items() if pair[1]],
        "sides": [side for side, _ in sides],
        "points": points,
        "envs": [
            {"key": env.key, "label": env.label}
            | {kind: list(map(asdict, getattr(env, kind))) for kind in _FIGURES}
            for env in envs
        ],
        "rows": scripts.table_rows(every, found.deleted, moved),
        "histories": [
            {"env": r.env, "case": r.case, "file": scripts.history_file(keys[r.env], r.case)}
            for r in fullest(every)
        ],
        "first_history": first,
    }
    assets["data.js"] = f"const REPORT = {scripts.literal(data)};\n".encode()
    copied = _asv_files(asv_site, out)
    page = _TEMPLATES.get_template("page.html").render(
        # A browser must not mix last night's scripts, from its cache, with tonight's page.
        asset=lambda name: f"{folder.FILES}/{name}?{_stamp(assets[name])}",
        link=link,
        look=look,
        project=project,
        is_sparse=is_sparse,
        is_reference=is_reference,
        meanings=meanings,
        meaning_of=terms.operation,
        operation_of=operation_of,
        ours=OURS,
        against=AGAINST,
        points=points,
        moves=[move for move in moved if move.point == last_points[move.env]],
        least_moves=[f"{least:.0%}" for least in (moves.LEAST, moves.LEAST_IF_ONE_OFF)],
        least_runs=2 * SHORTEST,
        sides=len(sides),
        query=lambda **values: "#" + urlencode(values),
        first_run=f"{history['started'].min():%Y-%m-%d}",
        baselines=baselines,
        scripts=("data.js", "plotly.js", *_SCRIPTS),
        asv_site=copied and f"{folder.FILES}/asv/index.html",
        pattern=cases and cases.pattern,
        cases=len({reading.case for reading in readings}),
        runs=history["run"].nunique(),
        last_run=f"{history['started'].max():%Y-%m-%d}",
        envs=envs,
        open=[card for card in cards if card.open],
        closed=[card for card in cards if not card.open],
        judged=sum(len(series.rows) >= 2 * SHORTEST for series in found.series),
        our_gaps=gaps(readings, lambda r: r.own and r.status in ("wrong", "failed")),
        stock_gaps=gaps(readings, lambda result: result.impl in STOCK),
        has_stock=is_sparse and any(impl in STOCK for r in readings for impl in r.results),
        recompiling=[
            (r, x)
            for r in readings
            for x in r.results.values()
            if x.recompiles and x.impl in r.newest
        ],
    )
    folder.write(out, page.encode(errors="replace"), {**loaded_later, **assets, **copied})
    return out / folder.INDEX


def _current(readings: list[Reading], deleted: Collection[tuple[str, str]]) -> list[Reading]:
    """Without what the suite no longer has."""
    kept = ((r, {impl for impl in r.newest if (r.case, impl) not in deleted}) for r in readings)
    return [replace(r, newest=frozenset(impls)) for r, impls in kept if impls]


def _asv_files(site: Path | None, out: Path) -> dict[str, Path]:
    """The files of asv's site, without a report that was written into it."""
    if site is None or not (site / "index.html").is_file():
        return {}
    site, out = site.resolve(), out.resolve()
    return {
        f"asv/{path.relative_to(site).as_posix()}": path
        for path in site.rglob("*")
        if path.is_file()
        and not path.is_symlink()
        and not (path.is_relative_to(out) and out.is_relative_to(site))
    }


def _stamp(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
