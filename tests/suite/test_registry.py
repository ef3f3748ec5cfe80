import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from spbench.suite import inputs, registry
from spbench.suite.case import Skipped, Unsupported
from spbench.suite.check import Wrong
from spbench.suite.checkout import Revision
from spbench.suite.measure import Problem, ready
from spbench.suite.profiles import PROFILES
from spbench.suite.run import Run, run_case

SMOKE = PROFILES["smoke"]
FULL = PROFILES["full"]
ON_ANY_MATRIX = "^(matmul|reduce|grad)/"


def operations(profile):
    return sorted({name.rpartition("/")[0] for name in registry.cases(profile, ON_ANY_MATRIX)})


def assert_all_right(case):
    problem = Problem.of(case)
    checked = set()
    for name, impl in case.impls.items():
        try:
            with ready(problem, impl, SMOKE):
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
    assert checked >= case.impls.keys() - {"mkl", "asdex"}


def case_on(operation, dtype, shape, monkeypatch):
    def source():
        return sp.random_array(shape, density=0.1, dtype=dtype, rng=0, format="csr")

    monkeypatch.setitem(inputs.BUILT_IN, "powerlaw-small", source)
    return registry.cases(FULL)[f"{operation}/powerlaw-small"]


@pytest.mark.parametrize("operation", operations(PROFILES["default"]))
def test_every_implementation_meets_its_reference(operation, monkeypatch):
    assert_all_right(case_on(operation, float, (100, 100), monkeypatch))


@pytest.mark.parametrize("operation", operations(SMOKE))
def test_also_on_a_complex_matrix_that_is_not_square(operation, monkeypatch):
    case = case_on(operation, complex, (37, 90), monkeypatch)
    assert case.inputs()[0].dtype == np.complex64
    assert_all_right(case)


@pytest.mark.parametrize("name", registry.cases(SMOKE, "^model/"))
def test_every_program_meets_its_reference(name):
    assert_all_right(registry.cases(SMOKE)[name])


@pytest.mark.parametrize("name", registry.cases(PROFILES["default"], "^jacobian/"))
def test_every_derivative_meets_its_reference(name):
    case = registry.cases(FULL)[name]
    size = 72 if "reaction" in name else 64
    few = case.impls.keys() if "reaction" in name else ("spbench", "sparsejac")
    small = replace(case, inputs=partial(case.inputs.func, case.inputs.args[0], size))
    assert_all_right(replace(small, impls={impl: case.impls[impl] for impl in few}))


def test_reaction_diffusion_takes_at_most_ten_colours():
    case = registry.cases(FULL)["jacobian/reaction-diffusion/32768"]
    impl = case.impls["spbench"]
    assert 6 <= impl.facts(*impl.prepare(*impl.load(*case.inputs())))["colours"] <= 10


@pytest.mark.parametrize("name", registry.cases(SMOKE, "^shard/"))
def test_a_case_gets_its_virtual_devices_and_records_its_balance(name):
    records = run_case(Run.start(SMOKE, Revision()), registry.cases(SMOKE)[name])
    assert {(r.status, r.device_count) for r in records} == {("ok", 2)}
    assert all("2 virtual devices" in r.device for r in records)
    facts = {r.impl: json.loads(r.params) for r in records}
    assert facts["dense"]["bytes_per_device"] == 1504 * 1500 * 4 // 2
    assert (facts["spbench"]["imbalance"] < 1.001) == ("mesh" in name)


def test_the_full_profile_has_every_case_of_the_others():
    names = [name for profile in PROFILES.values() for name in registry.cases(profile)]
    assert {*names, *registry.pull_request_names()} == registry.cases(FULL).keys()


@pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)
def test_each_family_has_well_named_cases_and_a_file_for_asv(profile):
    cases = registry.cases(profile)
    assert all(re.fullmatch(r"\w+/[\w-]+/[\w.+-]+", name) for name in cases)
    files = (Path(__file__).parents[2] / "benchmarks").glob("[!_]*.py")
    assert {case.family for case in cases.values()} == {file.stem for file in files}
    assert len({case.version for case in cases.values()}) == len(cases)


def test_the_default_profile_goes_above_a_million_entries():
    assert inputs.matrices_for(PROFILES["default"]).structured["stencil"]().nnz > 1_000_000


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPBENCH_MATRICES", str(tmp_path))
    return tmp_path


def test_a_file_joins_every_family_and_a_pattern_gets_values(folder):
    scipy.io.mmwrite(folder / "my-graph.mtx", sp.eye_array(5), field="pattern")
    cases = registry.cases(SMOKE, "my-graph")
    operations = {"matmul/vec", "matmul/cols64", "reduce/rows", "reduce/cols", "grad/cols64"}
    operations.add("matmul/sparse")
    assert cases.keys() == {f"{operation}/my-graph" for operation in operations}
    a, _ = cases["matmul/vec/my-graph"].inputs()
    assert a.dtype == np.float32
    assert len(set(a.data)) == 5


def test_a_file_never_replaces_a_built_in_matrix(folder):
    sp.save_npz(folder / "stencil-small.npz", sp.eye_array(5, format="csr"))
    cases = registry.cases(SMOKE, "matmul/vec/stencil")
    assert [case.inputs()[0].shape[0] for case in cases.values()] == [1024, 5]


def test_values_beyond_single_precision_are_skipped(folder):
    sp.save_npz(folder / "huge.npz", sp.csr_array(np.eye(2) * 1e300))
    with pytest.raises(Skipped, match="not finite in single precision"):
        registry.cases(SMOKE)["matmul/vec/huge"].inputs()


def test_a_folder_without_matrices_is_refused(folder):
    with pytest.raises(ValueError, match="holds no matrix files"):
        registry.cases(SMOKE)
