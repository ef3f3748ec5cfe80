"""Writes the figures of the README and docs/performance.md from the reference run.

A page marks their place with <!-- figures: NAME --> and <!-- end -->.
"""

import argparse
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from spbench import load_history
from spbench.history import units
from spbench.report.cases import CaseSummary, Figures, operation_of
from spbench.report.overview import AGAINST, OURS, Overview, Speedup, overview
from spbench.report.summary import Section, summarize
from spbench.report.terminal.text import speedup
from spbench.stats.winners import speedup_of

ROOT = Path(__file__).parents[1]
PAGES = ("README.md", "docs/performance.md")
OPERATIONS = {
    "matmul/vec": "× vector",
    "matmul/cols64": "× 64 columns",
    "grad/cols64": "Gradient, 64 columns",
}
_MOST_NAMED = 3
BLOCK = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    run = reference_run()
    for path in map(ROOT.joinpath, PAGES):
        path.write_text(filled(path.read_text("utf-8"), run), "utf-8")


def reference_run() -> Section:
    return summarize(load_history(ROOT / "results/reference")).sections[0]


def filled(page: str, run: Section) -> str:
    return BLOCK.sub(lambda block: f"{block[1]}{BLOCKS[block[2]](run)}\n{block[3]}", page)


def headline(run: Section) -> str:
    found = _overview(run, lambda operation: OPERATIONS.get(operation, ""))
    groups = sorted(found.groups, key=lambda group: list(OPERATIONS.values()).index(group.name))
    rows = [
        (group.name, OURS[impl], *(_mean(own.get(key)) for key in ("dense", "stock", "native")))
        for group in groups
        for impl, own in group.speedups.items()
    ]
    speedups = _table(("Our speed-up", "Ours", "Over dense", "Over stock JAX", "Over native"), rows)
    worst = "; ".join(
        f"`{loss.case}`, where `{loss.rival.impl}` is {units.ratio(loss.lead.value)} as fast"
        for loss in found.losses[:_MOST_NAMED]
    )
    score = f"{found.score} The worst losses are {_spelt(worst)}." if worst else found.score
    parts = f"On {_processor(run)}:", speedups, _crossovers(found), score, found.disturbance
    return "\n\n".join(filter(None, parts))


def machine(run: Section) -> str:
    versions = {name: run.settings[name] for name in ("python", "jax")} | run.software
    listed = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in versions.items())
    return f"Commit `{run.commit[:7]}` on {_processor(run)}, with {listed}."


def kernels(run: Section) -> str:
    found = _overview(run, lambda name: "" if name.startswith(("model/", "jacobian/")) else name)
    rows = [
        (f"`{group.name}`", OURS[impl], *(_mean(own.get(key), counted=True) for key in AGAINST))
        for group in found.groups
        for impl, own in group.speedups.items()
        if not group.name.startswith("solve/")
    ]
    return _table(("Operation", "Ours", *(f"Over {name}" for name in AGAINST.values())), rows)


def losses(run: Section) -> str:
    rows = [
        (f"`{x.case}`", _named(x.ours), _named(x.rival), speedup(x.lead.value, x.lead.interval))
        for x in _overview(run, str).losses
    ]
    return _table(("Case", "Our best", "Rival", "Its lead"), rows)


def solves(run: Section) -> str:
    impls = ("dense", "spsolve", "scipy", "mkl", "cg", "prepared")
    rows = [
        (f"`{case.case}`", *(_time(case.timed.get(impl)) for impl in impls))
        for case in _family(run, "solve")
    ]
    sizes = (
        f"In `{x.operation}`, sparse beats dense from {x.words}."
        for x in _overview(run, str).takeovers
    )
    table = _table(("Matrix and unknowns", *(f"`{impl}`" for impl in impls)), rows)
    return f"{table}\n\n{' '.join(sizes)}"


def crossovers(run: Section) -> str:
    cells = {(c.impl, c.operation, c.metric == "time"): c.short for c in run.crossovers}
    operations = dict.fromkeys(operation for _, operation, _ in cells)
    columns = [(operation, is_time) for is_time in (True, False) for operation in operations]
    impls = dict.fromkeys(impl for impl, _, _ in cells if impl != "bcsr")
    rows = [(f"`{impl}`", *(cells.get((impl, *c), "-") for c in columns)) for impl in impls]
    headings = [f"`{name}`, {'time' if is_time else 'memory'}" for name, is_time in columns]
    return _table(("Dense takes over from", *headings), rows)


def programs(run: Section) -> str:
    impls = ("dense", "segment", "bcoo", "by-hand", "spbench", "prepared")
    rows = [
        (f"`{case.case}`", *(_time(case.timed.get(impl), "temp_bytes") for impl in impls))
        for case in _family(run, "model")
    ]
    return _table(("Program", *(f"`{impl}`" for impl in impls)), rows)


def jacobians(run: Section) -> str:
    rows = []
    for case in _family(run, "jacobian"):
        ours, checked = case.timed["prepared"], case.timed["checked"]
        rival, dense = (_fastest(case, prefix) for prefix in ("sparsejac", "dense"))
        set_ups = ", ".join(units.seconds(r.metrics["prepare"]) for r in (ours, rival) if r)
        leads = (_lead(ours, other) for other in (dense, rival))
        rows.append((f"`{case.case}`", _time(ours), *leads, _time(checked), set_ups))
    headings = ("Ours", "Against dense", "Against sparsejac", "With the check")
    return _table(("Function and unknowns", *headings, "Set-up: ours, sparsejac"), rows)


BLOCKS: dict[str, Callable[[Section], str]] = {
    block.__name__: block
    for block in (headline, machine, kernels, losses, crossovers, solves, programs, jacobians)
}


def _processor(run: Section) -> str:
    model = run.settings["device"].split(" / ")[0]  # The rest are its virtual devices.
    return f"{run.settings['threads']} cores of {model} (`{run.machine}`)"


def _family(run: Section, name: str) -> list[CaseSummary]:
    return [case for case in run.cases if case.case.startswith(f"{name}/")]


def _overview(run: Section, group_of: Callable[[str], str]) -> Overview:
    return overview(run.cases, lambda case: group_of(operation_of(case)))


def _crossovers(found: Overview) -> str:
    cells = {(x.operation, x.impl, x.metric): x.short for x in found.crossovers}
    rows = [
        (label, ours, *(cells.get((operation, impl, metric), "-") for metric in ("time", "memory")))
        for operation, label in OPERATIONS.items()
        for impl, ours in OURS.items()
        if (operation, impl, "time") in cells
    ]
    return _table(("Dense takes over at a density of", "From", "In time", "In memory"), rows)


def _fastest(case: CaseSummary, prefix: str) -> Figures | None:
    found = (result for impl, result in case.timed.items() if impl.startswith(prefix))
    return min(found, key=lambda result: result.time, default=None)


def _mean(found: Speedup | None, counted: bool = False) -> str:
    if not found:
        return "-"
    notes = [found.named] * (found.mean.baseline != "dense")
    notes += [f"{found.mean.cases} case{'s' * (found.mean.cases > 1)}"] * counted
    return speedup(found.mean.speedup, found.mean.interval) + f" ({'; '.join(notes)})" * bool(notes)


def _lead(one: Figures, other: Figures | None) -> str:
    return speedup((ratio := speedup_of(one, other)).value, ratio.interval) if other else "-"


def _time(result: Figures | None, memory: str = "") -> str:
    if not result:
        return "-"
    size = f" ({units.size(result.metrics[memory])})" if memory else ""
    return units.time(result.time, result.interval) + size


def _named(result: Figures) -> str:
    return f"`{result.impl}`, {units.seconds(result.time)}"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return _spelt("\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]]))


def _spelt(text: str) -> str:
    return re.sub(r"(?<=\d)x\b", "×", text).replace("+-", "±").replace(" us", " µs")


if __name__ == "__main__":
    main()
