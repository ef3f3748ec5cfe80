"""A user's matrix in each type."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from sparse_cases import loaded

from spbench.advice.bench.cases import case_for
from spbench.advice.bench.operations import operations
from spbench.advice.bench.subject import load_subject
from spbench.benchmarks.common.check import check
from spbench.harness import Unsupported, Wrong
from spbench.matrices import uniform
from spbench_runner.measuring.loading import Problem


@pytest.fixture
def load(tmp_path):
    def load(matrix, dtype=None):
        if isinstance(matrix, list):
            matrix = sp.csr_array((matrix, range(len(matrix)), [0, len(matrix)]))
        sp.save_npz(tmp_path / "m.npz", matrix)
        return load_subject(tmp_path / "m.npz", dtype)

    return load


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float16", "complex64", "complex128"])
def test_each_family_runs_and_is_checked_in_the_type(load, dtype):
    matrix = uniform(9, 14, 0.4) * (1 + 2j if dtype == "complex128" else 1)
    subject = load(matrix, dtype)
    for operation in operations([3])[:2] + operations([3])[3:]:
        case = replace(case_for(operation, subject.matrix, np.dtype(dtype)), check=check)
        problem = Problem.of(case)
        ready = loaded(case, "spbench", problem)
        with ready.active():
            outputs = ready.calls["time"]()
        first, *others = outputs if isinstance(outputs, tuple) else (outputs,)
        assert first.dtype == dtype
        error = {"float64": 1e-10, "complex128": 1e-10, "complex64": 1e-4}.get(dtype, 0.05)
        with pytest.raises(Wrong, match="output 0"):
            check((np.asarray(first) * (1 + error), *others), problem.expected)


@pytest.mark.parametrize(("dtype", "impl"), [("float64", "mkl"), ("float16", "scipy")])
def test_a_rival_is_not_given_a_type_that_it_lacks(load, dtype, impl):
    case = case_for(operations([1])[0], load([2.0], dtype).matrix, np.dtype(dtype))
    with pytest.raises(Unsupported):
        loaded(case, impl)


@pytest.mark.parametrize(
    ("values", "dtype", "kept"),
    [
        ([3, -4], None, "float32"),
        ([1 + 2j], None, "complex64"),
        ([0.1, 1e60], "float64", "float64"),
    ],
)
def test_values_are_kept(load, values, dtype, kept):
    subject = load(values, dtype)
    assert (subject.matrix.data.tolist(), subject.dtype, subject.notes) == (values, kept, ())


@pytest.mark.parametrize(
    ("values", "dtype", "note"),
    [
        ([1.0, 1.0], None, "all 1"),
        ([True], None, "all 1"),
        ([0.0, 0.0], None, "all 0"),
        ([np.nan, 2], None, "infinite or NaN"),
        ([6e4, 6e4], "float16", "could overflow float16"),
        ([1e200], "float64", "could overflow the check"),
        ([1e-9, 1.25], "float16", "1 of the values are too small for float16"),
    ],
)
def test_changed_values_are_explained(load, values, dtype, note):
    subject = load(values, dtype)
    assert note in subject.notes[0]
    assert 0.5 <= abs(subject.matrix.data).max() <= 1.5
    assert subject.matrix.data.tolist() != values


@pytest.mark.parametrize(
    ("matrix", "dtype", "cause"),
    [
        ([1j], "float64", "would drop its imaginary part"),
        ([7e4], "float16", r"up to 7e\+04 do not fit in float16"),
        ([1e39j], None, "do not fit in complex64.*--dtype complex128"),
        (sp.csr_array((3, 4)), None, "3 x 4 matrix has no entries"),
        (sp.csr_array((0, 0)), None, "0 x 0 matrix has no entries"),
    ],
)
def test_what_cannot_be_measured_is_refused_by_name(load, matrix, dtype, cause):
    with pytest.raises(ValueError, match=rf"m\.npz.*{cause}"):
        load(matrix, dtype)
