"""Measuring one matrix in one worker, within a time budget."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from time import monotonic
from typing import Any

import scipy.sparse as sp

from ..case import OURS, Measurement
from ..run import describe, shareable
from ..worker import Worker, WorkerLost, WorkerTimedOut
from .operations import Operation
from .subject import Subject

_OPEN_SECONDS = 120
_LEAST_SECONDS = 0.5  # A shorter turn would only cost a restart.
_MOST_SECONDS = 86_400
_REMEDY = "; raise --budget"


@dataclass(frozen=True)
class Result:
    """One implementation of one operation. It has figures only if its status is `ok`."""

    impl: str
    status: str
    reason: str = ""
    backend: str = ""
    time: float | None = None
    samples: tuple[float, ...] = ()
    compile: float | None = None
    prepare: float | None = None
    temp_bytes: float | None = None
    peak_bytes: float | None = None

    @property
    def out_of_time(self) -> bool:
        return self.reason.endswith(_REMEDY)


@dataclass(frozen=True)
class Measured:
    device: dict[str, Any]
    results: dict[Operation, list[Result]]


def measure_subject(
    subject: Subject,
    operations: Sequence[Operation],
    budget_seconds: float,
    progress: Callable[[str], None],
) -> Measured:
    """Raises `WorkerLost` only if JAX cannot start, or cannot load the matrix."""
    # The file has no name, so no way of ending this process can leave it behind.
    with tempfile.TemporaryFile() as file:
        sp.save_npz(file, subject.matrix, compressed=False)
        file.flush()
        with Worker(descriptors=[file.fileno()]) as worker:
            device = describe(worker)
            session = _Session(worker, file.fileno(), subject.dtype, operations, budget_seconds)
            results = {}
            # The cheap ones first, so that the time they leave goes to the others.
            for done, operation in enumerate(sorted(operations, key=lambda o: max(o.columns, 1))):
                progress(f"[{done + 1}/{len(operations)}] {operation.title}")
                results[operation] = session.run(operation, left=len(operations) - done)
    return Measured(device, {operation: results[operation] for operation in operations})


class _Session:
    def __init__(
        self,
        worker: Worker,
        descriptor: int,
        dtype: str,
        operations: Sequence[Operation],
        budget_seconds: float,
    ) -> None:
        self._worker = worker
        self._opening = {
            "descriptor": descriptor,
            "dtype": dtype,
            "operations": [asdict(operation) for operation in operations],
        }
        self._impls = dict(zip(operations, self._open(), strict=True))
        self._deadline = monotonic() + budget_seconds
        self._too_slow: dict[tuple[str, str], Operation] = {}

    def run(self, operation: Operation, left: int) -> list[Result]:
        """`left` counts this operation and those after it."""
        impls, posed, results = self._impls[operation], False, {}
        # Past this, the remaining rivals give way to the later operations.
        cutoff = monotonic() + 2 * self._turn(left + 1)
        # Ours first, and dense and stock JAX last, as they are the likeliest to use up their turn.
        for impl in sorted(impls, key=lambda impl: (impl not in OURS, -impls.index(impl))):
            shares = min(left + 1, 3) if impl in OURS else left + 1
            if operation.columns and (cheaper := self._too_slow.get((operation.family, impl))):
                results[impl] = Result(impl, "skipped", f"too slow in {cheaper.name}{_REMEDY}")
            elif self._turn(shares) < _LEAST_SECONDS or (impl not in OURS and monotonic() > cutoff):
                results[impl] = Result(impl, "skipped", f"no time was left for it{_REMEDY}")
            elif not posed and (fault := self._pose(operation)):
                return [results.get(name) or Result(name, "skipped", fault) for name in impls]
            else:
                results[impl] = self._measure(operation, impl, shares)
                posed = self._worker.running
        return [results[impl] for impl in impls]

    def _turn(self, shares: int) -> float:
        return min((self._deadline - monotonic()) / shares, _MOST_SECONDS)

    def _open(self) -> Any:
        return self._worker.request("bench-open", _OPEN_SECONDS, **self._opening)

    def _pose(self, operation: Operation) -> str:
        """Why the reference cannot be had, if it cannot."""
        try:
            if not self._worker.running:
                self._open()
            seconds = max(self._turn(2), _LEAST_SECONDS)
            self._worker.request("bench-pose", seconds, operation=asdict(operation))
        except WorkerTimedOut:
            return f"the reference ran out of time{_REMEDY}"
        except WorkerLost as error:
            return shareable(f"while building the reference, {error}")
        return ""

    def _measure(self, operation: Operation, impl: str, shares: int) -> Result:
        seconds = max(self._turn(shares), _LEAST_SECONDS)
        try:
            replies = self._worker.request("bench-measure", seconds, impl=impl)
        except WorkerTimedOut:
            self._too_slow[operation.family, impl] = operation
            reason = f"not done in its {seconds:.1f} s of the time budget{_REMEDY}"
            return Result(impl, "skipped", reason)
        except WorkerLost as error:
            return Result(impl, "failed", shareable(str(error)))
        found = {reply["metric"]: Measurement(**reply) for reply in replies}
        time = found["time"]
        figures = ("time", "compile", "prepare", "temp_bytes", "peak_bytes")
        return Result(
            impl,
            time.status,
            shareable(time.reason),
            time.backend,
            samples=tuple(time.samples),
            **{metric: found[metric].value for metric in figures if metric in found},
        )
