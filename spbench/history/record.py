"""One row of the history."""

import json
import math
import secrets
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any

STATUSES = ("ok", "wrong", "unsupported", "skipped", "failed")
# The implementations whose faults are this project's to fix.
OURS = ("spbench", "prepared", "by-hand", "checked", "by-entries")
FOREIGN = "asv"  # Stands for the implementation in another project's asv results.
IMPORT = "import"  # And this for that of a file that cannot be imported, or of a `WHOLE_RUN`.
WHOLE_RUN = "(whole run)"  # Stands for the cases of a run that could not start.


@dataclass(frozen=True, order=True)
class Key:
    """Rows that agree on these columns measure the same thing, so may be compared over time."""

    machine: str
    platform: str
    lane: str
    threads: int
    device_count: int
    timer: str
    case: str
    case_version: str
    impl: str
    metric: str


SERIES = tuple(field.name for field in fields(Key))


@dataclass(frozen=True, kw_only=True)
class Record:
    """One metric of one implementation on one case, with what really ran.

    Empty text and a count of zero mean "not known". Only an `ok` record has a value, and every
    other status has a reason.

    Rows can be compared over time when they agree on the columns in `spbench.history.SERIES`:
    `machine`, `platform`, `lane`, `threads`, `device_count`, `timer`, `case`, `case_version`,
    `impl` and `metric`.

    Attributes:
        run, started: The run's name, and its start in UTC.
        commit, committed, dirty: The commit, its date, and whether uncommitted edits were measured.
        machine, platform, device, device_count, threads: The hardware, and how much of it was used.
        lane: A label for the environment, such as pinned or newest JAX.
        profile, timer: The size profile, and what took the times.
        python, jax, jaxlib, driver: Versions.
        software: A JSON object, as text, with the versions of the other libraries, our `compiler`
            and the `instruction_set` in use.
        project, suite: Another project's name, and its `--suite`. Both are empty for spbench's own.
        listed: How many implementations the whole suite had, measured or not.
        own: Whether the implementation is the project's own, and not a rival. Left out, it is true
            for every row with a `project`, and for spbench's own implementations.
        backend, flags: The back end that ran, and XLA's flags.
        family, case, case_version, impl: The case, and the version and name of its implementation.
        params: A JSON object, as text, that describes the input: `rows`, `cols`, `nnz`, `dtype`,
            `input_bytes` and so on.
        metric, value, unit: What was measured, in seconds or bytes.
        status, reason: `ok`, `wrong`, `unsupported`, `skipped` or `failed`, and why.
        low, high, by_process: A time's 95% interval, and the fastest block of each process.
        samples, number: Every block behind a time, and the calls in each.
        busy: The share of the cores that other programs took meanwhile.
    """

    run: str
    started: datetime
    commit: str = ""
    committed: datetime | None = None
    dirty: bool = False

    machine: str = ""
    platform: str = ""
    device: str = ""
    device_count: int = 1
    threads: int = 0
    lane: str = ""
    profile: str = ""
    python: str = ""
    jax: str = ""
    jaxlib: str = ""
    driver: str = ""
    backend: str = ""
    flags: str = ""
    timer: str = ""

    family: str = ""
    case: str
    case_version: str = ""
    params: str = "{}"
    impl: str

    metric: str
    value: float | None = None
    unit: str = ""
    status: str = "ok"
    reason: str = ""
    samples: tuple[float, ...] = ()
    number: int = 0

    low: float | None = None
    high: float | None = None
    by_process: tuple[float, ...] = ()
    busy: float | None = None
    software: str = "{}"
    project: str = ""
    suite: str = ""
    listed: int = 0
    own: bool | None = None

    def __post_init__(self) -> None:
        if self.value is not None and math.isnan(self.value):
            object.__setattr__(self, "value", None)
        for name in ("samples", "by_process"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        if self.own is None:
            object.__setattr__(self, "own", is_own(self.impl, self.project))
        if fault := self._fault():
            raise ValueError(f"The {self.metric} record of {self.impl} on {self.case} {fault}.")

    def _fault(self) -> str | None:
        if not self.run:
            return "names no run"
        if any(time and time.utcoffset() is None for time in (self.started, self.committed)):
            return "has a time without a zone; use datetime.now(UTC)"
        if self.status not in STATUSES:
            return f"has status {self.status!r}; use one of {', '.join(STATUSES)}"
        if self.status == "ok":
            if self.value is None or not all(map(math.isfinite, (self.value, *self.samples))):
                return "is ok, so it needs a finite value and finite samples"
        elif self.value is not None or self.samples:
            return f"is {self.status}, so it cannot keep a value or samples"
        elif not self.reason:
            return f"is {self.status} without a reason"
        if not all(
            0 < x < math.inf for x in (self.low, self.high, *self.by_process) if x is not None
        ):
            return "needs low, high and by_process to be positive and finite"
        for name in ("params", "software"):
            if not is_json_object(text := getattr(self, name)):
                return f"has {name} {text!r}, which is not a JSON object"
        return None


def empty_run(reason: str, **columns: Any) -> Record:
    """The one row of a run that could measure nothing."""
    now = datetime.now(UTC)
    name = f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
    what: dict[str, Any] = {"case": WHOLE_RUN, "impl": IMPORT, "metric": "time", "unit": "seconds"}
    return Record(run=name, started=now, status="failed", reason=reason, **what, **columns)


def is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (TypeError, ValueError):
        return False


def is_own(impl: str, project: str) -> bool:
    """For a row that does not say."""
    return bool(project) or impl in OURS or impl == IMPORT


def is_our_fault(impl: str, status: str) -> bool:
    """Whether an outcome should fail a command. A rival's fault is only recorded."""
    return impl in OURS and status in ("wrong", "failed")


def inputs_version(case_version: str) -> str:
    """The part that a case's implementations share. Older versions have no other part."""
    return case_version.partition(".")[0]
