import pytest
from other_project import OtherProject

from spbench.harness.compare import evidence


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = OtherProject(tmp_path / "a project")
    monkeypatch.chdir(project.root)
    # Beside other tests these figures are noisy, and would take many rounds to settle.
    for metric, floor in (("compile", 60), ("peak_bytes", 2**30)):
        standard = evidence._STANDARDS[metric]._replace(floor=floor, most_pairs=1)
        monkeypatch.setitem(evidence._STANDARDS, metric, standard)
    return project


@pytest.fixture
def few_pairs(monkeypatch):
    """For a run that would use its whole budget on a case that has not changed."""
    for name in ("_RUN_TIME", "ALL_CORES"):
        monkeypatch.setattr(evidence, name, getattr(evidence, name)._replace(most_pairs=8))
