"""Writes a year of simulated nights, then reports the time and memory that load and scan take.

python tools/long_history.py DIR [--rows 2000000]
"""

import argparse
import multiprocessing
import resource
import sys
import time
from datetime import UTC, datetime, timedelta
from hashlib import sha1
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spbench.history import Record, load_history
from spbench.history.schema import SCHEMA, to_table

NIGHTS = 365
SAMPLES = 31
FIRST_NIGHT = datetime(2025, 1, 1, tzinfo=UTC)
MACHINES = ("cpu", "cpu-newest", "gpu", "tpu")
IMPLS = ("dense", "bcoo", "bcsr", "spbench", "prepared")
# The level and the noise of each metric.
METRICS = {
    "time": (1e-3, 0.02),
    "compile": (0.1, 0.08),
    "temp_bytes": (2.0**16, 0.0),
    "peak_bytes": (2.0**25, 0.002),
}
STEP = 0.3  # The rise, on one night, of one time series in twenty.


def template(machine: str, cases: int) -> pa.Table:
    return to_table(
        [
            Record(
                run="template",
                started=FIRST_NIGHT,
                machine=machine,
                platform=machine[:3],
                jax="0.10.2",
                family="matmul",
                case=f"matmul/cols64/powerlaw-{case}",
                case_version=sha1(bytes(case)).hexdigest()[:16],
                params=f'{{"rows": {case + 1000}, "cols": 4096, "nnz": 80000, "dtype": "float32"}}',
                impl=impl,
                metric=metric,
                value=level * (1 + case),
                unit="bytes" if metric.endswith("bytes") else "seconds",
            )
            for case, impl, (metric, (level, _)) in product(range(cases), IMPLS, METRICS.items())
        ]
    )


def write(results: Path, rows: int) -> None:
    """A file for each machine and night, as the nightly runs leave them."""
    rng = np.random.default_rng(0)
    (results / "history").mkdir(parents=True)
    cases = -(-rows // (NIGHTS * len(MACHINES) * len(IMPLS) * len(METRICS)))
    planted = 0
    for machine in MACHINES:
        table = template(machine, cases)
        n, metrics = len(table), table["metric"].to_pylist()
        timed = np.array(metrics) == "time"
        noise = np.array([METRICS[metric][1] for metric in metrics])
        slow_from = np.where(timed & (rng.random(n) < 0.05), rng.integers(5, 360, n), NIGHTS)
        planted += int((slow_from < NIGHTS).sum())
        offsets = np.concatenate([[0], np.cumsum(timed * SAMPLES)]).astype(np.int32)
        for night in range(NIGHTS):
            values = table["value"].to_numpy() * np.exp(noise * rng.standard_t(4, n))
            values *= np.where(timed & (rng.random(n) < 0.02), 1.5, 1)
            values *= np.where(night >= slow_from, 1 + STEP, 1)
            samples = np.repeat(values[timed], SAMPLES) * rng.lognormal(0, 0.02, offsets[-1])
            started = FIRST_NIGHT + timedelta(night)
            run = f"{started:%Y%m%dT%H%M%SZ}-{machine}"
            columns = dict(zip(table.column_names, table.columns, strict=True)) | {
                "run": pa.repeat(run, n),
                "started": pa.repeat(started, n),
                "commit": pa.repeat(sha1(bytes(night)).hexdigest(), n),
                "committed": pa.repeat(started - timedelta(hours=5), n),
                "value": values,
                "samples": pa.ListArray.from_arrays(offsets, samples),
            }
            pq.write_table(
                pa.table(columns, schema=SCHEMA),
                results / "history" / f"{run}.parquet",
                write_statistics=False,
                write_page_checksum=True,
            )
    print(f"Wrote {results}, with {planted} steps.", flush=True)


def report(what: str, since: float) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gib = peak / 2 ** (30 if sys.platform == "darwin" else 20)
    print(f"{what} in {time.perf_counter() - since:.1f} s. Peak memory so far: {gib:.2f} GiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="written only if it has no history yet")
    parser.add_argument("--rows", type=int, default=2_000_000)
    args = parser.parse_args()
    if not (args.results / "history").exists():
        # In a process of its own, whose memory does not count.
        writer = multiprocessing.get_context("spawn").Process(
            target=write, args=(args.results, args.rows)
        )
        writer.start()
        writer.join()
        if writer.exitcode:
            sys.exit(2)

    since = time.perf_counter()
    history = load_history(args.results)
    report(f"Loaded {len(history)} rows", since)

    from spbench.history.regressions import scan  # Only now, so that loading pays for pandas.

    since = time.perf_counter()
    found = scan(history)
    report(f"Found {len(found.regressions)} regressions in {len(found.series)} series", since)


if __name__ == "__main__":
    main()
