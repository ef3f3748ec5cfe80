"""A project's pytest-benchmark tests as cases, inside a worker.

pytest runs in a greenlet. It collects once and then waits to be given a test. A test that is to
be timed stops where it calls `benchmark`, with its fixtures and contexts in place, and the worker
times that function for as long as it likes.
"""

import glob
import inspect
import io
import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial, wraps
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest import TestCase

import pytest
from greenlet import getcurrent, greenlet
from pytest_benchmark.fixture import BenchmarkFixture

from ..case import Arguments, Benchmarked, Call, Case, Numbers, Test, no_inputs, numbers_among
from ..faults import Fault, Skipped
from .sources import TEST_FILES, base_of, form_by_contents

# A project's `addopts` may ask for other processes, coverage, or no benchmarks at all.
_NEUTRAL: dict[str, object] = {
    "numprocesses": 0,
    "dist": "no",
    "tx": [],
    "cov_source": [],
    "timeout": 0,
    "reruns": 0,
    "lf": False,
    "usepdb": False,
    "codspeed": False,
    "benchmark_skip": False,
    "benchmark_disable": False,
    "benchmark_compare": False,
    "benchmark_compare_fail": None,
    "benchmark_cprofile": None,
}
_MARKS = ("benchmark", "codspeed_benchmark")
_ROUNDS_SECONDS = 0.2  # After this, a test's first run leaves out its further rounds.
_PEDANTIC = BenchmarkFixture.pedantic

_Wrapper = Generator[None, Any, Any]


class PausedSession:
    def __init__(
        self,
        suite: Path,
        sources: Sequence[str],
        importing: Callable[[Sequence[str]], None],
        scratch: Path,
        settings: Sequence[str],
    ) -> None:
        self.unimportable: dict[str, Fault] = {}
        self._files = {base_of(suite) / source: source for source in sources}
        self._importing, self._scratch = importing, scratch
        self._items: list[pytest.Function] = []
        self._worker, self._pytest = getcurrent(), greenlet(pytest.main)
        # Of the running test: whether it is to stop, has stopped, and how it ended.
        self._pausing = self._paused = self._called = False
        self._first_call: Callable[[Call], object] = lambda call: call()
        self._fault: Fault | None = None
        self._fixture: BenchmarkFixture | None = None

        BenchmarkFixture.__call__ = lambda fixture, function, /, *args, **kwargs: self._benchmark(  # type: ignore[method-assign,assignment]
            fixture, function, args, kwargs
        )
        BenchmarkFixture.pedantic = lambda *args, **kwargs: self._benchmark(*args, **kwargs)  # type: ignore[method-assign]
        options = ["-s", "--tb=no", f"--basetemp={scratch}/tests"]
        options += ["-k", "", "-m", "", *settings]  # Only our own settings select tests.
        importing(sources)  # A conftest is everyone's.
        os.environ.pop("PYTEST_XDIST_WORKER", None)  # It would switch pytest-benchmark off.
        with redirect_stdout(io.StringIO()):  # pytest's report would bury a crash's last words.
            self._pytest.switch([str(suite), *options], [self])
        importing([])
        if self._pytest.dead:
            fault = self._fault or Fault("failed", "pytest stopped before it had collected")
            self.unimportable = dict.fromkeys(sources, fault) | self.unimportable

    def cases(self) -> Iterator[tuple[str, Case]]:
        for item in self._items:
            source = self._files[item.path]
            name = f"{source}::{item.nodeid.partition('::')[2]}"
            fixtures = [found[-1].func for found in item._fixtureinfo.name2fixturedefs.values()]
            own = [found for found in fixtures if not _is_plugins(found)]
            params = getattr(getattr(item, "callspec", None), "params", {})
            test = Test(
                load=partial(self._start, item),
                run=item.function,
                rehearse=partial(self._rehearse, item),
            )
            yield source, Case(name, partial(no_inputs, params, own), impls={"test": test})

    def abandon(self) -> None:
        """Ends the paused test, if there is one, and tears down its own fixtures."""
        if self._paused:
            self._pausing = False
            self._pytest.switch()

    def close(self) -> None:
        self.abandon()
        if not self._pytest.dead:
            self._pytest.switch(None)

    def _rehearse(self, item: pytest.Function, first_call: Callable[[Call], object]) -> Numbers:
        self._first_call, self._fixture = first_call, None
        self._run(item, pausing=False)
        return numbers_among(getattr(self._fixture, "extra_info", {}))

    def _start(self, item: pytest.Function) -> Arguments:
        benchmarked = self._run(item, pausing=True)
        self._worker.gr_context = self._pytest.gr_context  # Such as NumPy's `errstate`.
        return (benchmarked,)

    def _run(self, item: pytest.Function, pausing: bool) -> Benchmarked | None:
        self.abandon()
        self._pausing, self._called, self._fault = pausing, False, None
        benchmarked = self._pytest.switch(item)
        if self._pytest.dead:  # As by `pytest.exit`. Only another process can go on.
            raise SystemError("pytest stopped in this test")
        if self._fault and not self._paused:
            raise self._fault
        if not self._called:
            raise Skipped("the test never calls its benchmark fixture")
        return benchmarked

    def _benchmark(
        self,
        fixture: BenchmarkFixture | None,
        target: Callable[..., object],
        args: Arguments = (),
        kwargs: dict[str, object] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., object] | None = None,
        *counts: int,
        **named_counts: int,
    ) -> object:
        """Stands in for `benchmark.pedantic`, of which `benchmark` itself is one round."""
        calls, self._called = [] if self._called else [self._first_call], True
        if self._pausing:
            self._pause(fixture, _benchmarked(target, args, kwargs or {}, setup, teardown))

        results: list[object] = []
        deadline, is_spent = perf_counter() + _ROUNDS_SECONDS, False

        def watched(*args: object, **kwargs: object) -> object:
            nonlocal is_spent
            if not is_spent:
                call = partial(target, *args, **kwargs)
                results[:] = [calls.pop()(call) if calls else call()]
                is_spent = not teardown and perf_counter() > deadline
            return results[0]

        def tear_down(*args: object, **kwargs: object) -> None:
            nonlocal is_spent
            if teardown and not is_spent:
                teardown(*args, **kwargs)
                is_spent = perf_counter() > deadline

        if fixture is None:
            return watched()
        hooks = setup and (lambda: None if is_spent else setup()), teardown and tear_down
        self._fixture = fixture
        return _PEDANTIC(fixture, watched, args, kwargs, *hooks, *counts, **named_counts)

    def _pause(self, fixture: BenchmarkFixture | None, benchmarked: Benchmarked) -> None:
        self._paused = True
        self._worker.switch(benchmarked)
        self._paused = False
        pytest.skip("It has been timed.")

    def _blame(self, path: Path, fault: Fault) -> None:
        self.unimportable |= dict.fromkeys(self._sources_in(path), fault)

    def _sources_in(self, path: Path) -> list[str]:
        return [source for file, source in self._files.items() if file.is_relative_to(path)]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_parse(self) -> _Wrapper:
        try:
            config = yield
        except Exception as error:
            self._fault = _fault_of(error.__cause__ or error)
            raise
        self._neutralise(config.option)
        return config

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> _Wrapper:
        self._neutralise(early_config.known_args_namespace)
        return (yield)

    def pytest_configure(self, config: pytest.Config) -> None:
        # Beside the project's own pattern, which decides for the other files.
        named = (glob.escape(file.name) for file in self._files if form_by_contents(file))
        for pattern in (*TEST_FILES, *named):
            config.addinivalue_line("python_files", pattern)
        config.addinivalue_line("markers", "codspeed_benchmark: time the whole test")
        config.pluginmanager.register(_Codspeed())  # Only now, so that it wins over the real one.

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> _Wrapper:
        try:
            return (yield)
        except Exception as error:
            self._fault = _fault_of(error)
            raise

    def _neutralise(self, options: object) -> None:
        wanted = _NEUTRAL | {"benchmark_storage": f"file://{self._scratch}/storage"}
        vars(options).update({key: wanted[key] for key in wanted.keys() & vars(options).keys()})

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return None if self._sources_in(collection_path) else True

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._importing(self._sources_in(collector.path))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> _Wrapper:
        report = yield
        if report.skipped:
            self._blame(collector.path, Fault("skipped", _skip_reason(report)))
        return report

    def pytest_exception_interact(self, node: pytest.Item, call: pytest.CallInfo[Any]) -> None:
        if call.when == "collect" and call.excinfo:
            error = call.excinfo.value
            self._blame(node.path, _fault_of(error.__cause__ if _is_plugins(error) else error))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._items = [
            item
            for item in session.items
            if isinstance(item, pytest.Function) and item.path in self._files
            if _takes_fixture(item) or any(map(item.get_closest_marker, _MARKS))
        ]
        # Its options are about counts, and pytest-benchmark refuses those of pytest-codspeed.
        for mark in (mark for item in self._items for mark in item.iter_markers("benchmark")):
            mark.kwargs.clear()  # type: ignore[attr-defined]
        item = self._worker.switch()
        while item:
            # What comes next is known only now, so shared fixtures end here and not after a test.
            session._setupstate.teardown_exact(item)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            item = self._worker.switch()
        session._setupstate.teardown_exact(None)
        self._worker.switch()  # For good: the session's end would write the project's reports.
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Function) -> None:
        """unittest calls its marked tests by itself."""
        if isinstance(item.instance, TestCase) and not _takes_fixture(item):
            item.obj = wraps(item.obj)(partial(self._call_whole, item.obj))

    def _call_whole(self, test: Call) -> None:
        self._benchmark(None, test)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """A test with the mark but not the fixture is timed whole, as pytest-codspeed does."""
        if _takes_fixture(pyfuncitem):
            return None
        names = inspect.signature(pyfuncitem.obj).parameters.keys() & pyfuncitem.funcargs.keys()
        self._benchmark(None, partial(pyfuncitem.obj, **{n: pyfuncitem.funcargs[n] for n in names}))
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[Any]) -> _Wrapper:
        report = yield
        if report.skipped and not self._fault:
            self._fault = Fault("skipped", _skip_reason(report))
        elif report.failed and not self._fault:
            error = call.excinfo.value if call.excinfo else None
            self._fault = _fault_of(error) if error else Fault("failed", str(report.longrepr))
            if isinstance(error, AssertionError) and call.when == "call" and self._called:
                self._fault.status = "wrong"
        return report


class _Codspeed:
    @pytest.fixture
    def codspeed_benchmark(self, benchmark: BenchmarkFixture) -> BenchmarkFixture:
        return benchmark


def _benchmarked(
    target: Callable[..., object],
    args: Arguments,
    kwargs: dict[str, object],
    setup: Callable[[], Any] | None,
    teardown: Callable[..., object] | None,
) -> Benchmarked:
    @contextmanager
    def one_round() -> Iterator[Call]:
        given, named = (setup and setup()) or (args, kwargs)
        yield partial(target, *given, **named)
        if teardown:
            teardown(*given, **named)

    return Benchmarked(one_round, repeats=not (setup or teardown))


def _takes_fixture(item: pytest.Function) -> bool:
    code = getattr(inspect.unwrap(item.function), "__code__", None)
    asks = code and "getfixturevalue" in code.co_names and {*_MARKS} & {*code.co_consts}
    return "benchmark" in item.fixturenames or bool(asks)


def _is_plugins(thing: object) -> bool:
    return bool(re.match(r"_?pytest", getattr(thing, "__module__", None) or ""))


def _fault_of(error: BaseException | None) -> Fault:
    if isinstance(error, pytest.FixtureLookupError):
        return Fault("failed", f"there is no fixture {error.argname!r}")
    fault = Fault.of(error or RuntimeError("pytest could not collect it"))
    return Fault("failed", fault.reason, fault.trace)


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail {report.wasxfail}".strip()
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
    return str(reason).removeprefix("Skipped: ")
