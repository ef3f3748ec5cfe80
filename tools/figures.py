"""Writes the figures of the README and docs/performance.md from the reference run.

A page marks their place with <!-- figures: NAME --> and <!-- end -->.
"""

import argparse
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from spbench import load_history
from spbench.history import units
from spbench.history.groups import grouped
from spbench.report.cases import BASELINES, CaseSummary, Figures, Mean, mean_speedups, operation_of
from spbench.report.standings import best_of
from spbench.report.summary import Section, summarize
from spbench.report.terminal.text import speedup
from spbench.stats.winners import lead, speedup_of

ROOT = Path(__file__).parents[1]
PAGES = ("README.md", "docs/performance.md")
OPERATIONS = {
    "× vector": ("matmul/vec",),
    "× 64 columns": ("matmul/cols64",),
    "Gradient, 64 columns": ("grad/cols64",),
    "Row and column sums": ("reduce/rows", "reduce/cols"),
    "Sparse × sparse": ("matmul/sparse",),
}
AGAINST = ("Dense", "`segment`", "Native", "Stock BCOO")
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
    rows = [
        (label, *(_mean(means.get(baseline)) for baseline in BASELINES))
        for label, operations in OPERATIONS.items()
        for means in [_means(run, operations, "prepared")]
    ]
    lost = _losses(run)
    counts = grouped((case for case, _, _ in lost), lambda case: operation_of(case.case))
    most = max(counts, key=lambda operation: len(counts[operation]))
    return (
        f"On {_processor(run)}:\n\n{_table(('Our speed-up over', *AGAINST), rows)}\n\n"
        f"A rival is faster than the best of ours in {len(lost)} of the {len(run.cases)} cases, "
        f"{len(counts[most])} of them in `{most}`."
    )


def machine(run: Section) -> str:
    versions = {name: run.settings[name] for name in ("python", "jax")} | run.software
    listed = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in versions.items())
    return f"Commit `{run.commit[:7]}` on {_processor(run)}, with {listed}."


def kernels(run: Section) -> str:
    rows = [
        (label, f"`{impl}`", *(_mean(means.get(baseline), counted=True) for baseline in BASELINES))
        for label, operations in OPERATIONS.items()
        for impl in ("prepared", "spbench")
        for means in [_means(run, operations, impl)]
    ]
    return _table(("Operation", "Ours", *AGAINST), rows)


def losses(run: Section) -> str:
    rows = [
        (f"`{case.case}`", _named(ours), _named(rival), _lead(rival, ours))
        for case, ours, rival in _losses(run)
    ]
    return _table(("Case", "Our best", "Rival", "Its lead"), rows)


def crossovers(run: Section) -> str:
    cells = {(c.impl, c.operation, c.metric == "time"): c.short for c in run.crossovers}
    operations = dict.fromkeys(operation for _, operation, _ in cells)
    columns = [(operation, is_time) for is_time in (True, False) for operation in operations]
    impls = dict.fromkeys(impl for impl, _, _ in cells if impl != "bcsr")
    rows = [(f"`{impl}`", *(cells.get((impl, *c), "-") for c in columns)) for impl in impls]
    headings = [f"`{name}`, {'time' if is_time else 'memory'}" for name, is_time in columns]
    return _table(("Dense takes over from", *headings), rows)


def programs(run: Section) -> str:
    impls = ("segment", "bcoo", "by-hand", "spbench", "prepared")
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
    for block in (headline, machine, kernels, losses, crossovers, programs, jacobians)
}


def _processor(run: Section) -> str:
    model = run.settings["device"].split(" / ")[0]  # The rest are its virtual devices.
    return f"{run.settings['threads']} cores of {model} (`{run.machine}`)"


def _family(run: Section, name: str) -> list[CaseSummary]:
    return [case for case in run.cases if case.case.startswith(f"{name}/")]


def _means(run: Section, operations: Sequence[str], impl: str) -> dict[str, Mean]:
    """Without the density sweep, which would count one pattern four times."""
    cases = (
        c for c in run.cases if operation_of(c.case) in operations and "/uniform" not in c.case
    )
    means = mean_speedups(("", case.timed[impl]) for case in cases)
    return {mean.baseline: mean for mean in means}


def _losses(run: Section) -> list[tuple[CaseSummary, Figures, Figures]]:
    pairs = ((case, best_of(case, ours=True), best_of(case, ours=False)) for case in run.cases)
    return [
        (c, ours, rival) for c, ours, rival in pairs if ours and rival and lead(rival, ours).low > 1
    ]


def _fastest(case: CaseSummary, prefix: str) -> Figures | None:
    found = (result for impl, result in case.timed.items() if impl.startswith(prefix))
    return min(found, key=lambda result: result.time, default=None)


def _mean(mean: Mean | None, counted: bool = False) -> str:
    if not mean:
        return "-"
    return speedup(mean.speedup, mean.interval) + f" ({mean.cases})" * counted


def _lead(one: Figures, other: Figures | None) -> str:
    return speedup((ratio := speedup_of(one, other)).value, ratio.interval) if other else "-"


def _time(result: Figures | None, memory: str = "") -> str:
    if not result:
        return "-"
    size = f" ({units.size(result.metrics[memory])})" if memory else ""
    return f"{units.seconds(result.time)} {units.reach(result.time, result.interval)}{size}"


def _named(result: Figures) -> str:
    return f"`{result.impl}`, {units.seconds(result.time)}"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    text = "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])
    return re.sub(r"(?<=\d)x\b", "×", text).replace("+-", "±").replace(" us", " µs")


if __name__ == "__main__":
    main()
