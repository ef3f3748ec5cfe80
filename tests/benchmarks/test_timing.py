"""`pytest --benchmark-only`: the suite, timed against the working tree."""

from spbench.harness.plugins.pytest_benchmark import hooks
from spbench.suite import PROJECT

pytest_generate_tests, test_time = hooks(PROJECT)
