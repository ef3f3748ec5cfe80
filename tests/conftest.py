import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--one-case", action="store_true", help="only the first case of each test")


def pytest_collection_modifyitems(config, items):
    """Timings run only when asked for with --benchmark-only."""
    kept = items
    if not config.getoption("benchmark_only", default=False):
        kept = [item for item in kept if "benchmark" not in item.fixturenames]
    if config.getoption("one_case"):
        first_cases = {}
        for item in kept:
            first_cases.setdefault(item.function, item)
        kept = list(first_cases.values())
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


@pytest.fixture(autouse=True)
def _no_suite_settings(request, monkeypatch):
    """What a developer has exported for benchmarking does not reach the other tests."""
    if "benchmark" not in request.fixturenames:
        for name in ("SPBENCH_PROFILE", "SPBENCH_MATRICES", "SPBENCH_LANE", "SPBENCH_TIMER"):
            monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _no_index(request, monkeypatch, tmp_path_factory):
    """uv builds each side from what is installed here. Only the rehearsal may fetch anything."""
    if request.path.name.startswith("test_"):
        monkeypatch.setenv("UV_OFFLINE", "1")
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv"))


@pytest.fixture(autouse=True)
def _compile_quickly(request):
    """Compiling is most of these tests' time. Those about rounding need the real machine code."""
    applies = request.path.parent.name in ("kernels", "transforms", "jacobians")
    if not applies or "rounding" in request.node.name or os.environ.get("SPBENCH_TEST_DEVICE"):
        yield
        return
    import jax

    name = "jax_disable_most_optimizations"
    before = jax.config.read(name)
    jax.config.update(name, True)
    yield
    jax.config.update(name, before)
