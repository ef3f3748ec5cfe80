from pathlib import Path

from spbench.harness.plugins import asv_benchmarks, asv_project

globals().update(asv_benchmarks.classes(asv_project.project_at(Path(__file__).parent), __name__))
