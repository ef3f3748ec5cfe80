"""Every operation of ours lowers for a GPU and a TPU, to the kernels that are meant for it."""

import re
from dataclasses import replace
from functools import partial

import jax
import pytest
import scipy.sparse as sp
from sparse_cases import DEFAULT, FULL, cases

from spbench.benchmarks.common import inputs
from spbench.benchmarks.common.family import backend_of
from spbench.kernels.backends import cuda, table

NAMES = [
    *cases(FULL, r"^(matmul|reduce|grad)/(?!cols(?!64|7)\d).*/powerlaw-small$"),
    *cases(FULL, r"^model/(?!newton|random-field).*/small$|^shard/\w+-1/powerlaw-small$"),
    *cases(DEFAULT, "^jacobian/"),
]
# By the first pattern that matches a case, the CUDA kernels of its program.
KERNELS = {
    "^jacobian/|complex|^matmul/sparse|^reduce/(max|min|softmax)|^model/(spin|messages)": set(),
    "^matmul/sampled": {"sampled_matmul"},
    "^matmul/|^shard/|^model/(linen|nnx|convolution|cg|heat|epoch)": {"matmul"},
    "^reduce/|^model/inner-loop": {"sum"},
    "^model/factorisation": {"matmul", "sampled_matmul", "sum"},
    "^grad/|^model/(attention|pruned)": {"matmul", "sampled_matmul"},
}
# These are prepared from a matrix too scattered for blocks, or in a type that Pallas does not take.
WITHOUT_BLOCKS = r"^model/(?!pruned)|-float(16|64)/"


def small_case(name, monkeypatch):
    source = partial(sp.random_array, (200, 200), density=0.1, rng=0, format="csr")
    monkeypatch.setitem(inputs.BUILT_IN, "powerlaw-small", source)
    case = cases(FULL)[name]
    if name.startswith("jacobian/"):
        size = 72 if "reaction" in name else 64
        return replace(case, inputs=partial(case.inputs.func, case.inputs.args[0], size))
    return case


def exported(case, arguments, name, platform):
    impl = case.implementation(name)
    with jax.enable_x64(case.x64), table.assume_checked(platform):
        args = impl.load(*arguments)
        leaves, structure = jax.tree.flatten(impl.prepare(*args) if impl.prepare else args)
        flat = jax.jit(lambda *leaves: jax.tree.leaves(impl.run(*structure.unflatten(leaves))))
        allowed = [jax.export.DisabledSafetyCheck.custom_call(name) for name in cuda.HANDLERS]
        export = jax.export.export(flat, platforms=[platform], disabled_checks=allowed)
        return export(*leaves).mlir_module()


@pytest.mark.parametrize("name", NAMES)
def test_the_intended_kernels_are_in_the_program(name, monkeypatch):
    case = small_case(name, monkeypatch)
    arguments = case.inputs()
    intended = next(found for key, found in KERNELS.items() if re.search(key, name))
    for impl in case.impls.keys() & {"spbench", "prepared"}:
        program = exported(case, arguments, impl, "cuda")
        calls = re.findall(r"custom_call @spbench_(\w+)", program)
        assert {call.replace("row_", "") for call in calls} == {f"cuda_{x}" for x in intended}, impl
        has_blocks = impl == "prepared" and intended and not re.search(WITHOUT_BLOCKS, name)
        on_tpu = backend_of(exported(case, arguments, impl, "tpu"))
        assert on_tpu == ("pallas" if has_blocks else "xla"), impl
