"""Made-up histories for the report's tests."""

import json
from datetime import UTC, datetime, timedelta

from spbench.history import Record

START = datetime(2026, 1, 1, tzinfo=UTC)
SIDE = 1000


def commit(night):
    return f"{night:04x}" * 10


def record(night, case, impl, value, **columns):
    """A time, unless the columns say otherwise. A text for `value` is a fault's status."""
    when = START + timedelta(days=night)
    row = {"run": f"night-{night}", "started": when, "commit": commit(night), "committed": when}
    row |= {"machine": "box", "platform": "cpu", "metric": "time", "unit": "seconds"}
    row |= {"status": value, "reason": "why"} if isinstance(value, str) else {"value": value}
    return Record(case=case, impl=impl, **row | columns)


def sweep(night, *, inputs=True, **columns):
    """Dense takes 1 ms. prepared takes as long at a density of 20%, and bcoo at 2%."""
    for percent in (0.1, 1, 10, 60):
        nnz, case = int(SIDE**2 * percent / 100), f"matmul/vec/uniform-{percent}pct"
        times = {"dense": 1e-3, "bcoo": 1e-3 * percent / 2, "prepared": 1e-3 * percent / 20}
        for impl, time in times.items():
            params = {"rows": SIDE, "cols": SIDE, "nnz": nnz}
            if inputs:
                params["input_bytes"] = 4 * SIDE**2 if impl == "dense" else 12 * nnz
            shared = {"params": json.dumps(params), **columns}
            yield record(
                night, case, impl, time, samples=(0.95 * time, time, 1.05 * time), **shared
            )
            yield record(night, case, impl, 4096, metric="peak_bytes", unit="bytes", **shared)


def stepping(case, impl, *, nights=24, at=12, factor=1.5, **columns):
    """A series that is `factor` times as high from night `at` on."""
    for night in range(nights):
        wobble = 1 + 0.002 * (night * 7 % 5)
        yield record(night, case, impl, 2e-3 * wobble * (factor if night >= at else 1), **columns)
