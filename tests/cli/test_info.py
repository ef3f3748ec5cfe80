import json

import pytest

from spbench.advice import installation
from spbench.cli import main

pytestmark = pytest.mark.slow


def test_info_checks_each_back_end_and_says_why_one_is_missing(tmp_path, capsys, monkeypatch):
    assert main(["info", "--json", str(tmp_path / "info.json")]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[-5:] == [
        "native cpu all 13 passed",
        "native cuda unavailable: JAX has no cuda device.",
        "pallas tpu unavailable: JAX has no tpu device.",
        "xla cpu all 12 passed",
        "pallas cpu all 3 passed (interpreted, for testing only)",
    ]

    info = json.loads((tmp_path / "info.json").read_text())
    assert info["versions"]["jax"] == info["device"]["jax"]
    info["backends"][0]["checks"]["sum"] = "A wrong result."
    monkeypatch.setattr(installation, "describe_installation", lambda: info)
    assert main(["info"]) == 1
    assert "FAILED: sum\n                    A wrong result." in capsys.readouterr().out


def test_a_platform_that_cannot_start_is_one_line(monkeypatch, capsys):
    monkeypatch.setenv("JAX_PLATFORMS", "nonsense")
    assert main(["info"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "JAX cannot start" in line and "nonsense" in line


def test_an_unknown_instruction_set_is_one_line(monkeypatch, capsys):
    monkeypatch.setenv("SPBENCH_ISA", "foo")
    assert main(["info"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "no instruction set 'foo'" in line
