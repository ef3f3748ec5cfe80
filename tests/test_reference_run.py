"""The committed run that a fresh clone and an installed package show."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from sparse_cases import DEFAULT, FULL, cases

import spbench
from spbench.cli import main

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "results/reference"
FIGURES = runpy.run_path(str(ROOT / "tools/figures.py"))


def test_it_is_one_whole_run_that_names_no_path():
    history = spbench.load_history(REFERENCE)
    assert (history["run"].nunique(), set(history["profile"])) == (1, {"default"})
    assert set(history["family"]) == {name.partition("/")[0] for name in cases(FULL)}
    assert not history["dirty"].any()
    text = history.drop(columns=["samples", "by_process"]).to_csv()
    assert not any(folder in text for folder in ("/tmp/", "/home/", "/root/", "site-packages"))


def test_it_has_every_case_and_rival_of_the_suite():
    times = spbench.load_history(REFERENCE).query("metric == 'time'")
    wanted = {(name, impl) for name, case in cases(DEFAULT).items() for impl in case.impls}
    assert set(zip(times["case"], times["impl"], strict=True)) == wanted, "make the run again"
    ran = set(times.query("status != 'skipped'")["impl"])
    assert {impl for _, impl in wanted} - ran <= {"asdex"}  # It cannot be imported on this JAX.


def test_the_manual_has_its_figures_and_no_others():
    run, names = FIGURES["reference_run"](), []
    for path in FIGURES["PAGES"]:
        page = (ROOT / path).read_text("utf-8")
        assert page == FIGURES["filled"](page, run), "run tools/figures.py"
        assert FIGURES["filled"](page.replace("±", "±1"), run) == page.replace("`±`", "`±1`")
        assert not re.search(r"\d×|\d [µm]s\b", FIGURES["BLOCK"].sub("", page))
        names += [name for _, name, _ in FIGURES["BLOCK"].findall(page)]
    assert sorted(names) == sorted(FIGURES["BLOCKS"])


@pytest.mark.parametrize("place", ["results", "installed"])
def test_it_is_shown_with_a_note_until_there_is_a_history(place, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(spbench, "__path__", [*spbench.__path__, str(tmp_path / "installed")])
    shutil.copytree(REFERENCE, tmp_path / place / "reference")
    assert main(["summary", "--cases", "jacobian"]) == 0
    out, err = capsys.readouterr()
    assert "jacobian/banded" in out and "this is the reference run" in err
    assert main(["summary", "--results", "elsewhere"]) == 2

    shutil.copytree(REFERENCE.parents[1] / "tests/formats/history-1", tmp_path / "results/history")
    capsys.readouterr()
    assert main(["summary"]) == 0
    out, err = capsys.readouterr()
    assert "jacobian" not in out and not err
