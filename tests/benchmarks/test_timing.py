"""`pytest --benchmark-only`: the registry, timed against the working tree."""

from contextlib import ExitStack
from functools import lru_cache

import pytest

from spbench.suite import registry
from spbench.suite.case import is_our_fault
from spbench.suite.measure import Problem, outcome, ready
from spbench.suite.profiles import MIN_SAMPLES, current_profile


def pytest_generate_tests(metafunc):
    cases = registry.cases(current_profile()) if metafunc.config.option.benchmark_only else {}
    pairs = [(case, impl) for case in cases.values() for impl in case.impls]
    metafunc.parametrize(("case", "impl"), pairs, ids=[f"{c.name}:{impl}" for c, impl in pairs])


@lru_cache(maxsize=1)
def problem_of(name):
    return Problem.of(registry.cases(current_profile())[name])


@pytest.mark.benchmark(min_rounds=MIN_SAMPLES, max_time=0.2, disable_gc=True)
def test_time(benchmark, case, impl):
    with ExitStack() as stack:
        try:
            problem = problem_of(case.name)
            loaded = stack.enter_context(ready(problem, case.impls[impl], current_profile()))
        except Exception as error:
            status, reason = outcome(error)
            if is_our_fault(impl, status):
                raise
            pytest.skip(f"{status}: {reason}")
        benchmark.group = case.name
        benchmark.extra_info.update(problem.params, version=case.version, backend=loaded.backend)
        benchmark(loaded.call)
