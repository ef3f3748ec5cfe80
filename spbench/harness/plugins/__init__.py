"""The harness as asv and pytest-benchmark see it."""
