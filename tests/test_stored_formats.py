"""Files that earlier releases wrote. They are never regenerated: a new format adds its own."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import jax
import msgspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from sparse_cases import own_side

import spbench
from spbench import load_history
from spbench.cli import main
from spbench.history.comparison import read_comparison
from spbench.history.trials import read_trials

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
    assert history[["low", "high", "busy"]].isna().all(axis=None)
    assert set(history["software"]) == {"{}"} and not any(map(len, history["by_process"]))
    assert set(history.impl[history.own]) == {"spbench", "prepared"}
    for _ in range(2):
        assert main(["ingest", str(results), "--results", str(tmp_path / "merged")]) == 0
    assert load_history(tmp_path / "merged").equals(history)
    for command in (["summary"], ["regressions"], ["report", "--out", str(tmp_path / "site")]):
        assert main([*command, "--results", str(results)]) == 0


def test_the_history_with_intervals_opens_whole(tmp_path):
    shutil.copytree(FORMATS / "history-1-intervals", tmp_path / "history")
    (file,) = (tmp_path / "history").iterdir()
    stored, history = pq.read_table(file).to_pandas(), load_history(tmp_path)
    for column in stored.columns.drop(["samples", "by_process"]):
        assert history[column].astype(str).tolist() == stored[column].astype(str).tolist()
    assert history["by_process"].map(list).tolist() == stored["by_process"].map(list).tolist()
    assert set(history.impl[history.own]) == {"spbench", "prepared"}


@pytest.mark.slow
def test_stored_series_go_on():
    """Their versions were made before the suite moved to `benchmarks/`."""
    stored = pq.read_table(next((FORMATS / "history-1-intervals").iterdir())).to_pandas()
    today = own_side("vec/stencil-small").contenders
    assert [today[row.case, row.impl].version for row in stored.itertuples()] == [
        *stored.case_version
    ]


def test_a_comparison_in_format_1_opens_whole(capsys):
    path = FORMATS / "comparison-1.json"
    assert json.loads(read_comparison(path).to_json()) == json.loads(path.read_text())
    assert main(["comment", str(path)]) == 0
    assert "matmul/vec/stencil-small" in capsys.readouterr().out


def test_a_trial_in_format_1_opens_whole(results, capsys):
    shutil.copy(FORMATS / "trial-1.json", results / "history/a.trial.json")
    (trial,) = read_trials(results)
    assert msgspec.json.decode(msgspec.json.encode(trial)) == json.loads(
        (FORMATS / "trial-1.json").read_text()
    )
    (results / "history/cut.trial.json").write_text("{")
    assert main(["regressions", "--results", str(results)]) == 0
    assert "cut.trial.json is damaged" in capsys.readouterr().err
    (results / "history/cut.trial.json").write_text('{"format": 2}')
    assert main(["regressions", "--results", str(results)]) == 2


def pickled(release):
    return pickle.loads(gzip.decompress((FORMATS / f"prepared-{release}.pickle.gz").read_bytes()))


def test_an_orbax_checkpoint_of_a_model_is_restored(tmp_path):
    import orbax.checkpoint as ocp
    from flax import nnx

    class Pruned(nnx.Module):
        def __init__(self, a):
            self.pattern, self.values = nnx.Variable(a), nnx.Param(a.data)

    def template(layout, dense):
        ones = (dense != 0).astype(np.float32)
        if layout == "transposed":
            return spbench.prepare(ones.T).T
        return spbench.prepare(ones, backend="pallas" if layout == "blocks" else "auto")

    shutil.unpack_archive(FORMATS / "prepared-853402c.orbax.tar.gz", tmp_path, filter="data")
    matrices = {
        name: x[1] for name, x in pickled("853402c").items() if name not in ("csr", "tiles")
    }
    model = nnx.Dict({name: Pruned(template(name, dense)) for name, dense in matrices.items()})
    with ocp.StandardCheckpointer() as checkpointer:
        nnx.update(model, checkpointer.restore(tmp_path, nnx.state(model)))
    for name, dense in matrices.items():
        a, x = model[name].pattern.get_value(), np.arange(dense.shape[1], dtype=np.float32)
        np.testing.assert_array_equal(jax.jit(spbench.matmul)(a, x), dense @ x)
        np.testing.assert_array_equal(a.with_values(model[name].values[...]).todense(), 2 * dense)


@pytest.mark.parametrize("release", ["72d25e9", "853402c"])
@pytest.mark.parametrize("layout", ["csr", "sliced", "dense", "blocks", "transposed"])
def test_a_pickled_prepared_loads_and_computes(release, layout):
    a, dense = pickled(release)[layout]
    assert type(a) is spbench.Prepared
    x = np.arange(dense.shape[1], dtype=np.float32)  # Whole numbers, so that sums are exact.
    np.testing.assert_array_equal(spbench.todense(a), dense)
    np.testing.assert_array_equal(jax.jit(spbench.matmul)(a, x), dense @ x)
    gradient = spbench.grad(lambda a: spbench.matmul(a, x).sum())(a)
    np.testing.assert_array_equal(spbench.todense(gradient), (dense != 0) * x)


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
