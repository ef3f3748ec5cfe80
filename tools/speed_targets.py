"""Holds the latest run in a results folder against the speed targets and the memory's bandwidth."""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from spbench import load_history

# The label, the operations, and (ours, rival, target speed-up).
TARGETS: list[tuple[str, list[str], list[tuple[str, str, float]]]] = [
    ("x vector", ["matmul/vec"], [("spbench", "bcoo", 5), ("prepared", "scipy", 1.5)]),
    ("x 64 columns", ["matmul/cols64"], [("spbench", "bcoo", 15), ("prepared", "bcsr", 2)]),
    ("Gradient", ["grad/cols64"], [("spbench", "bcoo", 15), ("prepared", "bcoo", 25)]),
    ("Sums", ["reduce/rows", "reduce/cols"], [("spbench", "bcoo", 3), ("prepared", "scipy", 1)]),
    ("Sparse x sparse", ["matmul/sparse"], [("spbench", "scipy", 1), ("prepared", "scipy", 2)]),
]
SYNTHETIC = "/(?:uniform-.*|tiny|one-row)$"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", metavar="DIR")
    history = load_history(parser.parse_args().results)
    run = history[history.started == history.started.max()]
    time_, prepare, scratch = (
        run[run.metric == metric].pivot(index="case", columns="impl", values="value")
        for metric in ("time", "prepare", "temp_bytes")
    )
    sizes = pd.DataFrame({c: json.loads(p) for c, p in zip(run.case, run.params, strict=True)}).T

    def cases_of(table: pd.DataFrame, operations: list[str]) -> pd.DataFrame:
        table = table[~table.index.str.contains(SYNTHETIC)]
        return table[table.index.str.rsplit("/", n=1).str[0].isin(operations)]

    print("| Operation | Ours | Against | Target | Geometric mean | Range | Cases |")
    print("|---|---|---|---|---|---|---|")
    for label, operations, targets in TARGETS:
        for target in targets:
            row(label, cases_of(time_, operations), *target)
    row("`prepare` against `tocsr`", cases_of(prepare, ["matmul/vec"]), "prepared", "scipy", 1 / 3)

    print("\nThe smallest speed-ups over stock JAX:")
    print((time_.bcoo / time_.spbench).nsmallest(4).rename("spbench").round(2))
    stock = time_[["bcoo", "bcsr"]].min(axis=1)
    print((stock / time_.prepared).nsmallest(4).rename("prepared").round(2))
    print("\nThe most scratch bytes per entry:")
    print(scratch[["spbench", "prepared"]].max(axis=1).div(sizes.nnz).astype(float).nlargest(4))

    bandwidth = read_bandwidth()
    print(f"\nMemory reads at {bandwidth / 1e9:.1f} GB/s.")
    vectors = cases_of(time_, ["matmul/vec"])
    for case, times in vectors[sizes.nnz[vectors.index] > 10**6].iterrows():
        size = sizes.loc[case]
        # What a CSR product must move at least: values, columns, offsets, x and the result.
        traffic = 8 * size.nnz + 8 * size.rows + 4 * size.cols
        share = traffic / times.prepared / bandwidth
        cost = times.prepared / size.nnz * 1e9
        print(f"| {case} | {size.nnz:,} | {traffic / 1e6:.0f} MB | {cost:.2f} ns | {share:.0%} |")


def row(label: str, table: pd.DataFrame, ours: str, rival: str, target: float) -> None:
    ratios = (table[rival] / table[ours]).dropna()
    mean = np.exp(np.log(ratios).mean())
    print(
        f"| {label} | `{ours}` | `{rival}` | {target:.2g} | {mean:.2f}"
        f"{'' if mean >= target else ' (missed)'} | {ratios.min():.2f} to {ratios.max():.1f} | "
        f"{len(ratios)} |"
    )


def read_bandwidth() -> float:
    """The best bytes per second of five passes, in which every core scans its part of 1 GiB."""
    cores = os.cpu_count() or 1
    parts = np.array_split(np.ones(2**28, np.int32), cores)
    with ThreadPoolExecutor(cores) as pool:
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - start)
    return 2**30 / min(seconds)


if __name__ == "__main__":
    main()
