"""Files that earlier releases wrote. They are never regenerated: a new format adds its own."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from spbench import load_history
from spbench.cli import main
from spbench.history.comparison import read_comparison

FORMATS = Path(__file__).with_name("formats")


@pytest.fixture
def results(tmp_path):
    shutil.copytree(FORMATS / "history-1", tmp_path / "results/history")
    return tmp_path / "results"


def test_a_history_in_format_1_opens_whole(results, tmp_path):
    (file,) = (results / "history").iterdir()
    stored, history = pq.read_table(file).to_pandas(), load_history(results)
    assert len(history) == len(stored) > 20
    for column in stored.columns.drop("samples"):
        assert history[column].astype(str).tolist() == stored[column].astype(str).tolist()
    assert history["samples"].map(list).tolist() == stored["samples"].map(list).tolist()
    for command in (["summary"], ["regressions"], ["report", "--out", str(tmp_path / "site")]):
        assert main([*command, "--results", str(results)]) == 0


def test_a_comparison_in_format_1_opens_whole(capsys):
    path = FORMATS / "comparison-1.json"
    assert json.loads(read_comparison(path).to_json()) == json.loads(path.read_text())
    assert main(["comment", str(path)]) == 0
    assert "matmul/vec/stencil-small" in capsys.readouterr().out


def test_newer_formats_are_refused(results, tmp_path, capsys):
    (file,) = (results / "history").iterdir()
    pq.write_table(pq.read_table(file).replace_schema_metadata({"spbench.schema": "2"}), file)
    newer = tmp_path / "newer.json"
    text = (FORMATS / "comparison-1.json").read_text()
    newer.write_text(text.replace('"format": 1', '"format": 2'))
    for command in (["summary", "--results", str(results)], ["comment", str(newer)]):
        assert main(command) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert "pgrade spbench" in line
