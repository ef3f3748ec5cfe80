import dataclasses
import random
import subprocess
import sys
import textwrap
import warnings
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spbench.history import DamagedHistoryWarning, Record, append, load_history, store

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
BASE = Record(run="r", started=NOON, case="matmul/vec/a", impl="bcoo", metric="time", value=1.0)


def record(**changes):
    return dataclasses.replace(BASE, **changes)


def files(results):
    return sorted(results.rglob("*.parquet"))


def writer(results, body):
    """A process in which `add(value)` appends a row to run "r"."""
    prelude = """
        import os, sys
        from datetime import UTC, datetime
        from spbench.history import Record, append

        def add(value, **more):
            fixed = dict(run="r", case="c", impl="i", metric="time", started=datetime.now(UTC))
            append([Record(value=value, **fixed, **more)], sys.argv[1])
    """
    code = textwrap.dedent(prelude) + textwrap.dedent(body)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code, results], text=True, **pipes)


def test_every_field_comes_back(tmp_path):
    text = {f.name: f'é "{f.name}"\n' for f in dataclasses.fields(Record) if f.type is str}
    full = record(
        **text | {"status": "ok", "params": '{"rows": 3}', "software": '{"mkl": "2026"}'},
        committed=datetime(2025, 1, 1, 0, 0, 0, 7, timezone(timedelta(hours=2))),
        dirty=True,
        threads=np.int64(2),
        value=np.float32(0.1),
        samples=np.random.default_rng(0).lognormal(-9, 3, 200),
        number=5,
        low=0.09,
        high=0.11,
        by_process=[0.1, 0.12],
        busy=0.25,
    )
    append([full], tmp_path)
    (row,) = load_history(tmp_path).to_dict("records")
    assert list(row) == [field.name for field in dataclasses.fields(Record)]
    assert Record(**row) == full


def test_a_fault_keeps_its_reason_and_has_no_value(tmp_path):
    append([record(status="wrong", value=float("nan"), reason="off in \udcff.mtx")], tmp_path)
    row = load_history(tmp_path).iloc[0]
    assert (row.status, row.reason, row.samples) == ("wrong", "off in ?.mtx", [])
    assert pd.isna(row.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"status": "great"}, "use one of ok"),
        ({"status": "wrong", "reason": "off"}, "cannot keep a value"),
        ({"status": "skipped", "value": None}, "without a reason"),
        ({"value": float("inf")}, "finite value"),
        ({"samples": [float("nan")]}, "finite samples"),
        ({"started": datetime(2026, 1, 1)}, "without a zone"),
        ({"params": "[1]"}, "not a JSON object"),
        ({"run": ""}, "names no run"),
    ],
)
def test_a_contradictory_record_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        record(**changes)


def test_no_history_is_an_empty_frame_with_the_columns(tmp_path):
    append([], tmp_path / "none")
    empty = load_history(tmp_path / "none")
    append([BASE], tmp_path)
    assert empty.empty
    assert empty.dtypes.astype(str).equals(load_history(tmp_path).dtypes.astype(str))
    assert not (tmp_path / "none").exists()


def test_a_rerun_adds_and_a_run_keeps_one_file(tmp_path):
    for value in range(3):
        later = record(run="../a", started=NOON + timedelta(1), value=value + 3)
        append([later, record(run="..:a", value=value)], tmp_path)
    assert load_history(tmp_path).value.tolist() == [0, 1, 2, 3, 4, 5]
    assert [path.parent for path in files(tmp_path)] == [tmp_path / "history"] * 2


def test_a_long_run_goes_on_in_further_files(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_FULL_ROWS", 2)
    for value in range(5):
        append([record(value=value)], tmp_path)
    assert load_history(tmp_path).value.tolist() == [0, 1, 2, 3, 4]
    assert len(files(tmp_path)) == 3


@pytest.mark.slow
def test_writers_at_once_lose_nothing_and_readers_see_whole_files(tmp_path):
    body = "print(flush=True); input()\nfor i in range({0}, 45, 3): add(i)"
    writers = [writer(tmp_path, body.format(first)) for first in range(3)]
    for process in writers:
        process.stdout.readline()
    for process in writers:
        print(file=process.stdin, flush=True)
    with warnings.catch_warnings(action="error", category=DamagedHistoryWarning):
        while any(process.poll() is None for process in writers):
            assert load_history(tmp_path).value.is_unique
    for process in writers:
        process.communicate()
    assert sorted(load_history(tmp_path).value) == list(range(45))


def test_a_kill_within_an_append_keeps_what_had_finished(tmp_path):
    process = writer(tmp_path, "add(1); os.fsync = lambda _: os.kill(os.getpid(), 9); add(2)")
    process.communicate(timeout=60)
    assert process.returncode == -9
    assert load_history(tmp_path).value.tolist() == [1]
    append([record(value=3)], tmp_path)
    assert sorted(load_history(tmp_path).value) == [1, 3]
    assert not (tmp_path / "history/.pending").exists()


def test_a_full_disk_damages_nothing(tmp_path):
    body = """
        import resource
        add(1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        try:
            add(2, samples=range(50_000))
        except OSError as error:
            print(error)
        add(3)
    """
    said, _ = writer(tmp_path, body).communicate(timeout=60)
    assert "File too large" in said
    assert str(files(tmp_path)[0]) in said
    assert load_history(tmp_path).value.tolist() == [1, 3]


def test_appending_imports_neither_pandas_nor_jax(tmp_path):
    body = "add(1); add(2); print({'pandas', 'jax'} & set(sys.modules))"
    assert writer(tmp_path, body).communicate(timeout=60)[0] == "set()\n"


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes().replace(b"matmul/vec", b"matmul/vex")),
        lambda path: pq.write_table(pa.table({"other": [1]}), path),
        lambda path: pq.write_table(pq.read_table(path).drop_columns("value"), path),
    ],
    ids=["truncated", "empty", "flipped", "foreign", "incomplete"],
)
def test_a_damaged_file_is_named_and_left_alone(tmp_path, damage):
    append([BASE], tmp_path)
    (path,) = files(tmp_path)
    damage(path)
    damaged = path.read_bytes()
    append([record(value=2), record(run="other", value=3)], tmp_path)
    with pytest.warns(DamagedHistoryWarning, match=path.name):
        assert sorted(load_history(tmp_path).value) == [2, 3]
    assert path.read_bytes() == damaged


def test_fuzzed_files_are_left_out_or_read_rightly(tmp_path):
    append([record(value=value, samples=[value] * 3) for value in range(5)], tmp_path)
    (path,) = files(tmp_path)
    whole, rng = path.read_bytes(), random.Random(0)
    for copy in range(300):
        data = bytearray(whole)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.with_name(f"{copy}.parquet").write_bytes(data)
    with pytest.warns(DamagedHistoryWarning) as damaged:
        history = load_history(tmp_path)
    assert history.value.tolist() == [0, 1, 2, 3, 4] * (301 - len(damaged))
    assert len(history.astype(str).drop_duplicates()) == 5


def test_a_newer_schema_is_refused(tmp_path):
    append([BASE], tmp_path)
    (path,) = files(tmp_path)
    pq.write_table(pq.read_table(path).replace_schema_metadata({"spbench.schema": "2"}), path)
    with pytest.raises(ValueError, match=rf"{path.name} has history schema 2.*Upgrade spbench"):
        load_history(tmp_path)


def test_an_added_column_is_passed_over_and_kept(tmp_path):
    append([BASE], tmp_path)
    (path,) = files(tmp_path)
    pq.write_table(pq.read_table(path).append_column("watts", [[9]]), path)
    append([record(value=2)], tmp_path)
    assert load_history(tmp_path).value.tolist() == [1, 2]
    assert pq.read_table(path)["watts"].to_pylist() == [9]
