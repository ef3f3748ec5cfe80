"""What the shared tests leave out of the Pallas kernels: bfloat16, export and the choice."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
from oracle import assert_same, at_positions, dense, messy, numbers

import spbench
from spbench import matrices
from spbench.kernels.backends import pallas, table
from spbench.kernels.operands.preparing import analysis, blocks


def step(a, x):
    return spbench.value_and_grad(lambda a, x: ((a @ x) ** 2).sum(), (0, 1))(a, x)


def exported_for_tpu(f, *arguments):
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(f(*structure.unflatten(leaves))))
    return jax.export.export(flat, platforms=["tpu"])(*leaves).mlir_module()


@pytest.mark.slow
def test_bfloat16_is_summed_in_float32():
    row = scipy.sparse.csr_array(np.ones((1, 4099), np.float32))
    a = spbench.prepare(row, backend="pallas")
    a, x = a.with_values(a.data.astype(jnp.bfloat16)), jnp.ones((4099, 1), jnp.bfloat16)
    for backend in ("pallas", "xla"):
        out = spbench.matmul(a, x, backend=backend)
        assert (out.dtype, out.item()) == (jnp.bfloat16, 4096)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_a_transposed_pattern_is_sampled(rng, dtype):
    a = spbench.prepare(messy(rng, (200, 300), 500, dtype), backend="pallas").T
    u, v = numbers(rng, (300, 5), dtype), numbers(rng, (5, 200), dtype)
    found = spbench.sampled_matmul(u, v, a)
    assert found.dtype == dtype
    assert_same(found.data, at_positions(u.astype(float) @ v.astype(float), a.tobcoo()))


@pytest.mark.slow
def test_a_gradient_keeps_the_rest_of_each_block_zero(rng):
    bcoo = messy(rng, (200, 300), 500)
    a, x = spbench.prepare(bcoo, backend="pallas"), numbers(rng, (300, 2))
    mesh, whole = jax.make_mesh((1,), ("d",)), PartitionSpec()
    specs = {"in_specs": (whole, PartitionSpec(None, "d")), "out_specs": PartitionSpec(None, "d")}
    with jax.set_mesh(mesh):
        split = jax.device_put(x, specs["out_specs"])
        loss = lambda a, x: (jax.shard_map(spbench.matmul, **specs)(a, x) ** 2).sum()  # noqa: E731
        da = jax.jit(spbench.grad(loss))(a, split)
    expected = (2 * dense(bcoo) @ x @ x.T) * np.asarray(a.with_values(jnp.ones(a.nse)).todense())
    assert_same(da @ np.eye(300, dtype=np.float32), expected)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("columns", [(), (64,), (700,)])
def test_export_for_a_tpu(rng, dtype, columns):
    a = spbench.prepare(messy(rng, (300, 200), 900, dtype), backend="pallas")
    program = exported_for_tpu(step, a, jnp.ones((200, *columns), dtype))
    calls = [line for line in program.splitlines() if "custom_call @tpu_custom_call" in line]
    assert len(calls) == 3, "The product, its transpose and the sampled product."
    assert all(("xbf16>" in call) == (dtype == jnp.bfloat16) for call in calls)


@pytest.mark.slow
@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(100, 100), (100, 200), (100, 380), (380, 380), (500, 100)])
def test_two_cores_never_write_the_same_tile(rng, shape):
    bcoo = messy(rng, shape, 400)
    a = spbench.prepare(bcoo, backend="pallas")._matrix()
    two_cores = tpu.InterpretParams(num_cores_or_threads=2, detect_races=True)
    for transpose, matrix in ((False, dense(bcoo)), (True, dense(bcoo).T)):
        x = numbers(rng, (matrix.shape[1], 3))
        options = {"layout": a.layout, "transpose": transpose, "interpret": two_cores}
        assert_same(pallas.matmul(a.values, x, *a.index, **options), matrix @ x)


@pytest.mark.parametrize(("kind", "most"), [("TPU v3", 1024), ("TPU v5 lite", 65_536)])
def test_the_blocks_fit_each_generations_scalar_memory(kind, most, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    device = jax.sharding.AbstractDevice(kind, 1, "tpu")
    with jax.sharding.use_abstract_mesh(AbstractMesh((1,), ("d",), abstract_device=device)):
        assert blocks.most_blocks() == most


def test_index_maps_stay_32_bit_under_x64(rng, monkeypatch):
    maps, block_spec = [], pl.BlockSpec
    monkeypatch.setattr(pl, "BlockSpec", lambda *args: maps.append(args[1]) or block_spec(*args))
    a = spbench.prepare(messy(rng, (130, 131), 50), backend="pallas")
    steps, scalars = [np.int32(0)] * 2, [np.zeros(1, np.int32)] * 3
    with jax.enable_x64():
        exported_for_tpu(step, a, jnp.ones(131, np.float32))
        found = [jax.eval_shape(f, *[*steps, *scalars][: f.__code__.co_argcount]) for f in maps]
    assert {index.dtype.name for index in jax.tree.leaves(found)} == {"int32"}


@pytest.mark.parametrize("manual", [set(), {"d"}, {"d", "e"}])
def test_auto_leaves_blocks_to_xla_where_the_compiler_partitions(manual):
    mesh, whole, split = AbstractMesh((2, 2), ("d", "e")), PartitionSpec(), PartitionSpec(None, "d")
    specs = {"in_specs": (whole, split), "out_specs": split, "axis_names": manual}
    f = jax.shard_map(spbench.matmul, mesh=mesh, **specs) if manual else spbench.matmul
    x = jax.ShapeDtypeStruct((256, 4), np.float32, sharding=NamedSharding(mesh, split))
    with table.assume_checked("tpu"):
        a = spbench.prepare(matrices.uniform(256, 256, 0.1).astype(np.float32))
        assert ("tpu_custom_call" in exported_for_tpu(f, a, x)) == (len(manual) == 2)


def test_auto_takes_blocks_only_on_a_tpu_and_where_they_are_full():
    full = matrices.block_sparse(1024, 128, 0.1).astype(np.float32)
    scattered = matrices.uniform(1024, 1024, 0.002).astype(np.float32)
    with table.assume_checked("tpu"):
        prepared = [spbench.prepare(a) for a in (full, scattered, full.astype(np.complex64))]
        programs = [exported_for_tpu(lambda a: a @ jnp.ones(1024), a) for a in prepared]
    assert ["tpu_custom_call" in program for program in programs] == [True, False, False]
    assert ("blocks" in repr(spbench.prepare(full))) == (jax.default_backend() == "tpu")
    if jax.default_backend() != "tpu":  # Nothing is interpreted unless it was asked for.
        assert "while" not in jax.jit(spbench.matmul).lower(prepared[0], jnp.ones(1024)).as_text()


@pytest.mark.slow
def test_what_it_cannot_do_is_refused(rng, monkeypatch):
    bcoo = messy(rng, (300, 200), 900)
    with pytest.raises(ValueError, match=r'did not come from prepare\(a, backend="pallas"\)'):
        spbench.matmul(bcoo, jnp.ones(200), backend="pallas")
    with pytest.raises(ValueError, match="pallas back end has no kernel for complex64"):
        spbench.prepare(bcoo.astype(np.complex64), backend="pallas")
    a = spbench.prepare(bcoo, backend="pallas")
    with pytest.raises(ValueError, match="pallas back end has no kernel for max and min"):
        spbench.max(a, 1)
    assert_same(spbench.max(a, 1, backend="xla"), dense(bcoo).max(1))
    assert_same(spbench.sum(a, ()), dense(bcoo))
    monkeypatch.setattr(analysis, "most_blocks", lambda: 3)
    with pytest.raises(ValueError, match="blocks, more than the 3"):
        spbench.prepare(bcoo, backend="pallas")
