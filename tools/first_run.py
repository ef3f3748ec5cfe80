"""`make first-run`: the first minutes on an accelerator, with the most telling steps first.

It installs nothing. Each case is stored as it ends, so a run that is cut off still counts.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Each touches at least three times the 50 MB of an H100's L2 cache, which would otherwise be timed.
LARGE = (
    "matmul/vec/stencil-huge",
    "matmul/cols64/powerlaw-large",
    "matmul/cols64/uniform8k-30pct",  # Small enough for dense.
    "matmul/vec/powerlaw-huge",
    "grad/cols64/fem-large",
    "matmul/transposed-cols64/powerlaw-large",
    "matmul/vec/uniform8k-30pct",
    "matmul/cols64/stencil-large",
)
ON_A_CPU = ("matmul/vec/stencil", "matmul/cols64/pruned")
RIVALS = ("dense", "dense-tf32", "bcoo", "cusparse", "jax-cusparse")
IMPLS = (*RIVALS, "spbench", "prepared", "by-entries")
RACE_NEEDS = ("scipy", "psutil", "pyarrow", "filelock", "packaging")
TESTS = ("rows", "tiles", "products", "reductions")
PROBE = "import jax; name = jax.default_backend(); print({'gpu': 'cuda'}.get(name, name))"
SELF_CHECK = """
from spbench.kernels.backends import table
import sys
failed = False
for kernel, fault in table.verdicts(sys.argv[1]):
    for terminal_or_log in (sys.stdout, sys.stderr):
        print(f"  {sys.argv[1]} {kernel}: {fault or 'passed'}", file=terminal_or_log, flush=True)
    failed |= bool(fault)
sys.exit(failed)
"""
# The most of the whole time that each step before the race may take.
SHARES = {"build": 0.4, "self-check": 0.3, "tests": 0.15}


class OutOfTime(BaseException):
    """Not an `Exception`, which the harness would take for a fault of one implementation."""


class FirstRun:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder, self.seconds, self.start = folder, seconds, time.monotonic()
        self.outcomes: dict[str, str] = {}

    def note(self, step: str, outcome: str) -> None:
        self.outcomes[step] = outcome
        line = f"[{time.monotonic() - self.start:3.0f} s] {step}: {outcome}"
        print(line, flush=True)
        with (self.folder / "first-run.log").open("a") as log:
            print(line, file=log)

    def step(self, name: str, *command: str, needs: tuple[str, ...] = (), **settings: str) -> None:
        if self.lacks(name, needs):
            return
        path = self.folder / f"{name}.log"
        with path.open("w") as log:
            options = {"cwd": ROOT, "env": os.environ | settings, "start_new_session": True}
            shown = None if name == "self-check" else log
            process = subprocess.Popen(command, stdout=shown, stderr=log, **options)  # type: ignore[call-overload]
        try:
            failed = process.wait(SHARES[name] * self.seconds)
        except subprocess.TimeoutExpired:
            return self.note(name, f"cut off, to leave time for the rest; see {path}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        if failed:
            print(*path.read_text(errors="replace").splitlines()[-15:], sep="\n")
        self.note(name, f"FAILED; see {path}" if failed else "passed")

    def lacks(self, step: str, packages: tuple[str, ...]) -> bool:
        if missing := [name for name in packages if not find_spec(name)]:
            self.note(step, f"NOT RUN, since this Python lacks {', '.join(missing)}")
        return bool(missing)

    def race(self, cases: tuple[str, ...]) -> None:
        if self.lacks("race", RACE_NEEDS):
            return
        from spbench.harness.run import Run, run_batch
        from spbench.harness.settings import current_profile, find_project
        from spbench.harness.sides.side import in_place
        from spbench.harness.sides.survey import survey
        from spbench.history import append
        from spbench.report.terminal.progress import CLOCKS, render_case

        project = find_project(ROOT)
        assert project
        profile = replace(current_profile("full"), processes=3, most_processes=3, compiles=1)
        side = in_place(replace(project, timeout=120))
        every = survey(side, profile, versions=f"^({'|'.join(cases)})$").contenders.values()
        run = Run.start(side, profile)
        for case in cases:
            records = run_batch(run, [c for c in every if c.case == case and c.impl in IMPLS])
            append(records, self.folder)
            print(render_case(records))
            is_faulty = any(row.own and row.status in ("wrong", "failed") for row in records)
            stored = f"stored, {CLOCKS[records[0].timer]}"
            self.note(case, f"{stored}, but ours FAILED" if is_faulty else stored)

    def status(self) -> int:
        """1 for a fault, and 2 if the verdict on the kernels or every result is missing."""
        outcomes = self.outcomes.values()
        if any("FAILED" in outcome for outcome in outcomes):
            return 1
        has_verdict = self.outcomes.get("self-check") == "passed" and "CUDA" not in self.outcomes
        return 0 if has_verdict and any(x.startswith("stored") for x in outcomes) else 2


def out_of_time(*_: object) -> None:
    raise OutOfTime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("results/first-run"), metavar="DIR")
    parser.add_argument("--seconds", type=int, default=580, help="for everything (default: 580)")
    args = parser.parse_args()
    if missing := ["CMake"] * (not shutil.which("cmake")) + ["JAX"] * (not find_spec("jax")):
        parser.exit(2, f"This needs {' and '.join(missing)}. Name another Python with PYTHON=.\n")
    if args.seconds < 1:
        parser.error("--seconds must be positive")
    args.results.mkdir(parents=True, exist_ok=True)
    first = FirstRun(args.results, args.seconds)
    signal.signal(signal.SIGALRM, out_of_time)
    signal.signal(signal.SIGTERM, out_of_time)
    signal.alarm(args.seconds)
    try:
        probe = subprocess.run([sys.executable, "-c", PROBE], stdout=subprocess.PIPE, text=True)
        if probe.returncode:
            parser.exit(2, "JAX does not start; its own message is above.\n")
        platform = probe.stdout.split()[-1]
        first.note("platform", platform)
        if platform == "cpu" and os.environ.get("JAX_PLATFORMS") != "cpu":
            first.note("CUDA", "NOT CHECKED, since JAX sees no GPU. JAX_PLATFORMS=cpu rehearses")
        sys.path.insert(0, str(ROOT))
        paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
        platforms = "cpu" if platform == "cpu" else f"{platform},cpu"  # Callbacks need the CPU.
        os.environ.update(PYTHONPATH=os.pathsep.join(paths), JAX_PLATFORMS=platforms)
        os.environ["SPBENCH_LIBRARIES"] = str(ROOT / "build/offline")

        # If nvcc fails, the self-check says so, and the rivals can still be timed.
        cuda = "AUTO" if platform == "cuda" else "OFF"
        build = ("make", "offline-build", f"PYTHON={sys.executable}")
        first.step("build", *build, SPBENCH_CUDA=cuda, JAX_PLATFORMS="cpu")
        first.step("self-check", sys.executable, "-c", SELF_CHECK, platform)
        tests = ["-m", "pytest", "--one-case", *(f"tests/kernels/test_{x}.py" for x in TESTS)]
        on_device = str(int(platform != "cpu"))
        first.step(
            "tests", sys.executable, *tests, needs=("pytest",), SPBENCH_TEST_DEVICE=on_device
        )
        first.race(ON_A_CPU if platform == "cpu" else LARGE)
    except OutOfTime:
        first.note("the rest", "cut off")
    print(f"The kernels' self-check: {first.outcomes.get('self-check', 'not reached')}")
    print(f"To keep the results: spbench ingest {args.results}")
    return first.status()


if __name__ == "__main__":
    sys.exit(main())
