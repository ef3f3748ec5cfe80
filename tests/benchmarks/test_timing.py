"""`pytest --benchmark-only`: workers time the suite, and pytest-benchmark gets their samples."""

import json
from functools import cache, lru_cache
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import pytest

from spbench.harness.run import Run, batches, run_batch, working_tree
from spbench.harness.settings import current_profile, find_project

CLOCK = SimpleNamespace(now=0.0)


@cache
def side():
    return working_tree(find_project(Path(__file__).parent), current_profile(), print)


@lru_cache(maxsize=1)
def times(*contenders):
    records = run_batch(Run.start(side(), current_profile()), contenders)
    return {(record.case, record.impl): record for record in records if record.metric == "time"}


def pytest_generate_tests(metafunc):
    found = side().contenders.values() if metafunc.config.option.benchmark_only else []
    metafunc.parametrize("contender", list(found), ids=lambda each: f"{each.case}:{each.impl}")


@pytest.mark.benchmark(timer=lambda: CLOCK.now)
def test_time(benchmark, request, contender):
    selected = (getattr(item, "callspec", None) for item in request.session.items)
    peers = (spec.params.get("contender") for spec in selected if spec)
    every = batches(list(filter(None, peers)), current_profile())
    time = times(*next(batch for batch in every if contender in batch))[contender.name]
    if time.status != "ok":
        end = pytest.fail if contender.is_at_fault(time.status) else pytest.skip
        end(f"{time.status}: {time.reason}")
    replayed = cycle(time.samples)

    def advance():
        CLOCK.now += next(replayed)

    benchmark.group = contender.case
    benchmark.extra_info.update(
        json.loads(time.params),
        version=contender.version,
        backend=time.backend,
        interval=[time.low, time.high],
    )
    benchmark.pedantic(advance, rounds=len(time.samples))
