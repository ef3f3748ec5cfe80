"""A suite as pytest-benchmark tests. Workers measure, and pytest-benchmark gets their samples."""

import json
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import cycle

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from spbench_runner.case import Contender

from ...history import Record
from ..project import Project
from ..run import Run, batches, run_batch, working_tree
from ..settings import current_profile
from ..sides.side import Side


def hooks(project: Project) -> tuple[Callable[[pytest.Metafunc], None], Callable[..., None]]:
    """A test module's `pytest_generate_tests`, and its one test."""
    now = 0.0

    @cache
    def side() -> Side:
        return working_tree(project, current_profile(), print)

    def generate(metafunc: pytest.Metafunc) -> None:
        found = [*side().contenders.values()] if metafunc.config.option.benchmark_only else []
        metafunc.parametrize("contender", found, ids=lambda each: f"{each.case}:{each.impl}")

    @lru_cache(maxsize=1)
    def times(*contenders: Contender) -> dict[tuple[str, str], Record]:
        records = run_batch(Run.start(side(), current_profile()), contenders)
        return {(record.case, record.impl): record for record in records if record.metric == "time"}

    @pytest.mark.benchmark(timer=lambda: now)
    def test(
        benchmark: BenchmarkFixture, request: pytest.FixtureRequest, contender: Contender
    ) -> None:
        selected = (getattr(item, "callspec", None) for item in request.session.items)
        peers = (spec.params.get("contender") for spec in selected if spec)
        every = batches(list(filter(None, peers)), current_profile())
        batch = next(found for found in every if contender in found)
        time = times(*batch)[contender.case, contender.impl]
        if time.status != "ok":
            end = pytest.fail if contender.is_at_fault(time.status) else pytest.skip
            end(f"{time.status}: {time.reason}")
        samples = time.samples or (time.value or 0,)
        replayed = cycle(samples)

        def advance() -> None:
            nonlocal now
            now += next(replayed)

        benchmark.group = contender.case
        benchmark.extra_info.update(
            json.loads(time.params),
            version=contender.version,
            backend=time.backend,
            interval=[time.low, time.high],
        )
        benchmark.pedantic(advance, rounds=len(samples))

    return generate, test
