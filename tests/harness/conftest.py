import pytest
from other_project import OtherProject

from spbench.harness.compare import evidence, explain
from spbench.harness.sides.side import Side
from spbench.stats import paired


@pytest.fixture
def project(tmp_path, monkeypatch, request):
    project = OtherProject(tmp_path / "a project")
    monkeypatch.chdir(project.root)
    # Beside other tests these figures are noisy, and would take many rounds to settle.
    for metric, floor in (("compile", 60), ("trace", 60), ("peak_bytes", 2**30)):
        standard = evidence._STANDARDS[metric]._replace(floor=floor, most_pairs=1)
        monkeypatch.setitem(evidence._STANDARDS, metric, standard)
    if "with_import" not in request.fixturenames:  # It takes a second for each pair.
        monkeypatch.setattr(Side, "main_package", "")
    return project


@pytest.fixture
def with_import():
    """Keeps the package's import among the cases, judged as usual."""


@pytest.fixture
def few_pairs(monkeypatch):
    """For a run that would use its whole budget on a case that has not changed."""
    for name in ("_RUN_TIME", "ALL_CORES"):
        monkeypatch.setattr(evidence, name, getattr(evidence, name)._replace(most_pairs=8))


@pytest.fixture
def quick_alarms(monkeypatch):
    """Two pairs may raise the alarm, and nothing is profiled. For gross slowdowns alone."""
    monkeypatch.setattr(explain, "_MOST_PROFILED", 0)
    monkeypatch.setattr(paired, "LOOKS", (2, 3, *paired.LOOKS))
