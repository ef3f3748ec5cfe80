"""The suite's cases, in the test's own process."""

import re
from importlib import import_module
from pathlib import Path

from spbench.harness.settings import find_project
from spbench.harness.sides.side import in_place
from spbench.harness.sides.survey import survey
from spbench_runner.loaders.sources import find_sources
from spbench_runner.measuring.loading import Problem, ready
from spbench_runner.profiles import PROFILES

ROOT = Path(__file__).parents[1]
SMOKE, DEFAULT, FULL = (PROFILES[name] for name in ("smoke", "default", "full"))
FAMILIES = [
    import_module("spbench.benchmarks." + source.removesuffix(".py").replace("/", "."))
    for source in find_sources(ROOT / "benchmarks")
]


def cases(profile, pattern=""):
    every = (case for family in FAMILIES for case in family.cases(profile))
    return {case.name: case for case in every if re.search(pattern, case.name)}


def loaded(case, impl, problem=None):
    return ready(case, impl, problem or Problem.of(case), SMOKE)


def own_side(versions=None):
    """The smoke profile, for workers."""
    return survey(in_place(find_project(ROOT)), SMOKE, versions=versions)


def breaking(folder, source):
    """A sitecustomize.py there gives workers these functions in place of spbench's."""
    (folder / "stand_in.py").write_text(f"import os, signal, time\n{source}")
    (folder / "sitecustomize.py").write_text(
        "import sys\nif sys.orig_argv[-1].endswith('spbench_runner/__main__.py'):\n"
        "    import spbench, stand_in\n"
        "    vars(spbench).update(x for x in vars(stand_in).items() if x[0] in spbench.__all__)"
    )
