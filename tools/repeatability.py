"""Measures the same cases several times, and says how well the figures and intervals repeat."""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations

import numpy as np

from spbench import load_history
from spbench.report.summary import summarize
from spbench.stats.intervals import Estimate
from spbench.stats.winners import speedup_of

NINE_CASES = "^(matmul/(vec|cols64)|grad/cols64)/(stencil|powerlaw|pruned)$"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=6, help="0 only reads --results")
    parser.add_argument("--cases", metavar="REGEX", default=NINE_CASES)
    parser.add_argument("--results", metavar="DIR", help="keeps the runs; its older ones count too")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = args.results or scratch
        command = [sys.executable, "-m", "spbench", "run", "--cases", args.cases]
        for _ in range(args.runs):
            if subprocess.run([*command, "--results", results], stdout=sys.stderr).returncode:
                parser.exit(2, "A run failed.\n")
        history = load_history(results)
    if (runs := history["run"].nunique()) < 3:
        parser.error(f"It takes at least 3 runs, and there are {runs}.")

    times, ratios = defaultdict(list), defaultdict(list)
    winners: dict[str, set[str]] = defaultdict(set)
    for _, run in history.groupby("run"):
        for case in summarize(run).sections[0].cases:
            winners[case.case] |= set(case.fastest if len(case.fastest) == 1 else ())
            for impl, result in case.timed.items():
                if result.interval:
                    times[case.case, impl].append(Estimate(result.time, *result.interval))
            for one, other in combinations(case.timed.values(), 2):
                ratios[case.case, one.impl, other.impl].append(speedup_of(one, other))

    print(f"{runs} runs of {len(winners)} cases on {history['device'].iloc[0]}\n")
    print("| | Series | Standard deviation: median, worst tenth | Intervals that hold the median "
          "| Median half-width |\n|---|---|---|---|---|")  # fmt: skip
    print(row("Times", times.values()), row("Ratios", ratios.values()), sep="\n")
    changed = sum(len(names) > 1 for names in winners.values())
    print(f"\nThe named winner changed in {changed} of the cases.")


def row(label: str, series: Iterable[list[Estimate]]) -> str:
    deviations, held, reaches = [], [], []
    for runs in (runs for runs in series if len(runs) > 1):
        values = [run.value for run in runs]
        deviations.append(np.log(values).std(ddof=1))
        held += [run.low <= np.median(values) <= run.high for run in runs]
        reaches += [run.reach for run in runs]
    spread = f"{np.median(deviations):.1%}, {np.quantile(deviations, 0.9):.1%}"
    cells = (label, len(deviations), spread, f"{np.mean(held):.0%}", f"{np.median(reaches):.1%}")
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    main()
