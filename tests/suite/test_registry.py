import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from sparse_cases import DEFAULT, FULL, SMOKE, cases, loaded, own_side

from spbench.benchmarks.common import inputs
from spbench.harness import Skipped, Unsupported, Wrong
from spbench.harness.run import Run, run_batch
from spbench.harness.settings import find_project
from spbench_runner.measuring.loading import Problem
from spbench_runner.profiles import PROFILES

ON_ANY_MATRIX = "^(matmul|reduce|grad)/"


def operations(profile):
    return sorted({name.rpartition("/")[0] for name in cases(profile, ON_ANY_MATRIX)})


def assert_all_right(case):
    problem = Problem.of(case)
    checked = set()
    for name in case.impls:
        try:
            loaded(case, name, problem)
            checked.add(name)
        except Skipped as reason:
            assert "not installed" in str(reason) or name == "asdex"
        except Unsupported:
            assert name == "stock-sparsify"
            checked.add(name)
        except Wrong:
            # Stock JAX accumulates in half precision, which the history records.
            assert name in ("bcoo", "bcsr") and "float16" in case.name
            checked.add(name)
    assert checked >= case.impls.keys() - {"mkl", "torch", "asdex"}


def case_on(operation, dtype, shape, monkeypatch):
    def source():
        return sp.random_array(shape, density=0.1, dtype=dtype, rng=0, format="csr")

    monkeypatch.setitem(inputs.BUILT_IN, "powerlaw-small", source)
    return cases(FULL)[f"{operation}/powerlaw-small"]


@pytest.mark.parametrize("operation", operations(DEFAULT))
def test_every_implementation_meets_its_reference(operation, monkeypatch):
    assert_all_right(case_on(operation, float, (100, 100), monkeypatch))


@pytest.mark.slow
@pytest.mark.parametrize("operation", sorted({*operations(SMOKE)} - {"reduce/softmax"}))
def test_also_on_a_complex_matrix_that_is_not_square(operation, monkeypatch):
    case = case_on(operation, complex, (37, 90), monkeypatch)
    assert case.inputs()[0].dtype == np.complex64
    assert_all_right(case)


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(SMOKE, "^model/|^build/"))
def test_every_program_meets_its_reference(name):
    assert_all_right(cases(SMOKE)[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(DEFAULT, "^jacobian/"))
def test_every_derivative_meets_its_reference(name):
    case = cases(FULL)[name]
    size = 72 if "reaction" in name else 64
    few = case.impls.keys() if "reaction" in name else ("spbench", "sparsejac")
    small = replace(case, inputs=partial(case.inputs.func, case.inputs.args[0], size))
    assert_all_right(replace(small, impls={impl: case.impls[impl] for impl in few}))


@pytest.mark.parametrize(("impl", "backend"), [("spbench", "native"), ("bcoo", "xla")])
def test_the_back_end_is_read_from_the_program(impl, backend):
    case = cases(SMOKE)["matmul/cols64/stencil-small"]
    assert case.backend(loaded(case, impl).program) == backend
    assert case.facts(*case.inputs()) == {
        "rows": 1024,
        "cols": 1024,
        "nnz": 4992,
        "dtype": "float32",
    }


def test_reaction_diffusion_takes_at_most_ten_colours():
    case = cases(FULL)["jacobian/reaction-diffusion/32768"]
    impl = case.impls["spbench"]
    assert 6 <= impl.facts(*impl.prepare(*impl.load(*case.inputs())))["colours"] <= 10


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(SMOKE, "^shard/(pmap|mesh)"))
def test_a_case_gets_its_virtual_devices_and_records_its_balance(name):
    side = own_side()
    contenders = [each for each in side.contenders.values() if each.case == name]
    records = run_batch(Run.start(side, replace(SMOKE, most_processes=1)), contenders)
    assert {(r.status, r.device_count) for r in records} == {("ok", 2)}
    assert all("2 virtual devices" in r.device for r in records)
    facts = {r.impl: json.loads(r.params) for r in records}
    assert facts["dense"]["bytes_per_device"] == 1504 * 1500 * 4 // 2
    assert (facts["spbench"]["imbalance"] < 1.001) == ("mesh" in name)


def test_the_full_profile_has_every_case_of_the_others():
    names = [name for profile in PROFILES.values() for name in cases(profile)]
    assert set(names) == cases(FULL).keys()


@pytest.mark.parametrize(("platform", "size"), [("cpu", 53), ("cuda", 19), ("tpu", 19)])
def test_the_short_list_names_real_cases(monkeypatch, platform, size):
    monkeypatch.setenv("JAX_PLATFORMS", platform)
    patterns = find_project(Path(__file__).parent).short_list
    found = [cases(FULL.on(platform), f"^({pattern})$") for pattern in patterns]
    assert all(found) and sum(map(len, found)) == size


@pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)
def test_each_family_has_well_named_cases_and_a_file_for_asv(profile):
    found = cases(profile)
    assert all(re.fullmatch(r"\w+/[\w-]+/[\w.+-]+", name) for name in found)
    files = (Path(__file__).parents[2] / "asv_benchmarks").glob("[!_]*.py")
    assert {name.partition("/")[0] for name in found} == {file.stem for file in files}


def test_the_default_profile_goes_above_a_million_entries():
    assert inputs.matrices_for(DEFAULT).structured["stencil"]().nnz > 1_000_000


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPBENCH_MATRICES", str(tmp_path))
    return tmp_path


def test_a_file_joins_every_family_and_a_pattern_gets_values(folder):
    scipy.io.mmwrite(folder / "my-graph.mtx", sp.eye_array(5), field="pattern")
    found = cases(SMOKE, "my-graph")
    operations = {"matmul/vec", "matmul/cols64", "reduce/rows", "reduce/cols", "grad/cols64"}
    operations.add("matmul/sparse")
    assert found.keys() == {f"{operation}/my-graph" for operation in operations}
    a, _ = found["matmul/vec/my-graph"].inputs()
    assert a.dtype == np.float32
    assert len(set(a.data)) == 5


def test_a_file_never_replaces_a_built_in_matrix(folder):
    sp.save_npz(folder / "stencil-small.npz", sp.eye_array(5, format="csr"))
    found = cases(SMOKE, "matmul/vec/stencil")
    assert [case.inputs()[0].shape[0] for case in found.values()] == [1024, 5]


def test_values_beyond_single_precision_are_skipped(folder):
    sp.save_npz(folder / "huge.npz", sp.csr_array(np.eye(2) * 1e300))
    with pytest.raises(Skipped, match="not finite in single precision"):
        cases(SMOKE)["matmul/vec/huge"].inputs()


def test_a_folder_without_matrices_is_refused(folder):
    with pytest.raises(ValueError, match="holds no matrix files"):
        cases(SMOKE)
