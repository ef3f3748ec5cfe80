"""A module of asv benchmarks as cases, by asv_runner's own discovery."""

import hashlib
import math
import os
import pickle
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product, takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from asv_runner.discovery import disc_benchmarks

from ..case import Arguments, Benchmarked, Call, Case, Reported, SelfMeasuring, Test, no_inputs
from ..faults import Fault, Skipped

_IMPL = "benchmark"


def cases(module: ModuleType, source: str, scratch: Path) -> Iterator[Case]:
    # From a package it would go on to its modules, which are sources of their own.
    found = disc_benchmarks(module.__name__, ignore_import_errors=True)
    own = takewhile(lambda benchmark: benchmark._attr_sources[-1] is module, found)
    prefix = module.__name__.partition(".")[2] + "."
    for name, benchmark in {each.name.removeprefix(prefix): each for each in own}.items():
        for position, labels in enumerate(product(*benchmark.params)):
            benchmark.set_param_idx(position)
            versioned = benchmark._current_params, benchmark._setups, benchmark._setup_cache
            yield Case(
                f"{source}::{name}" + f"[{', '.join(labels)}]" * bool(labels),
                partial(no_inputs, *versioned),
                impls={_IMPL: _implementation(benchmark, position, scratch)},
            )


def _implementation(benchmark: Any, position: int, scratch: Path) -> Test:
    # As under asv, the set-up runs before every call, and the call may use up what it made.
    one_round = partial(_set_up, benchmark, position, scratch)
    if hasattr(benchmark, "_timeraw_env"):
        measure = partial(_raw_time, benchmark, one_round)
        return SelfMeasuring(run=benchmark.func, measure=measure, metrics=("time",))
    if type(benchmark).__name__ not in ("TimeBenchmark", "PeakMemBenchmark"):
        measure = partial(_own_number, benchmark, one_round)
        return SelfMeasuring(run=benchmark.func, measure=measure, metrics=("value",))
    repeats = not (benchmark._setups or benchmark._teardowns or benchmark._setup_cache)

    def load() -> Arguments:
        return (Benchmarked(one_round, repeats),)

    return Test(load=load, run=benchmark.func)


@contextmanager
def _set_up(benchmark: Any, position: int, scratch: Path) -> Iterator[Call]:
    benchmark.set_param_idx(position)
    with _with_cache(benchmark, scratch):
        if benchmark.do_setup():
            raise Skipped("the benchmark skips these parameters")
        try:
            yield partial(benchmark.func, *benchmark._build_params())
        except NotImplementedError as error:
            raise Skipped(str(error) or "the benchmark skips these parameters") from None
        finally:
            benchmark.do_teardown()


@contextmanager
def _with_cache(benchmark: Any, scratch: Path) -> Iterator[None]:
    """`setup_cache` runs once for a side, in a folder in which its benchmarks then run."""
    if benchmark.setup_cache_key is None:
        yield
        return
    folder = scratch / hashlib.sha256(benchmark.setup_cache_key.encode()).hexdigest()[:16]
    folder.mkdir(exist_ok=True)
    before, file = Path.cwd(), folder / "cache.pickle"
    os.chdir(folder)
    try:
        if not file.exists():
            file.write_bytes(pickle.dumps(benchmark.do_setup_cache()))
        benchmark.set_cache(pickle.loads(file.read_bytes()))
        yield
    finally:
        os.chdir(before)


def _raw_time(benchmark: Any, one_round: Any, _: bool) -> Reported:
    with one_round():
        seconds = benchmark._get_timer(*benchmark._build_params()).timeit(benchmark.number)
    return Reported({"time": seconds / benchmark.number})


def _own_number(benchmark: Any, one_round: Any, _: bool) -> Reported:
    with one_round():
        value = benchmark.do_run()
    value = statistics.median(value["samples"]) if isinstance(value, dict) else value
    try:
        value = float(value)
    except (TypeError, ValueError):
        raise Fault("failed", f"it returns a {type(value).__name__}, not a number") from None
    if not math.isfinite(value):
        raise Skipped(f"it returns {value}")
    return Reported(numbers={"": value}, unit="" if benchmark.unit == "unit" else benchmark.unit)
