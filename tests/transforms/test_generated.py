"""Generated programs give the dense program's answer, or a clear refusal.

`make fuzz` runs many more of them, from a new seed.
"""

import contextlib
import math
import os
import random
import warnings
from collections import Counter
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from oracle import convert, numbers, stored, with_data
from programs import Program, argument_types, generated, on_one_pattern, shrunk

import spbench
from spbench.kernels.operands.conversion import is_sparse, to_bcoo
from spbench.transforms.sparsifier.rules import products

FIRST_SEED = int(os.environ.get("SPBENCH_FIRST_SEED", 0))
COUNT = int(os.environ.get("SPBENCH_PROGRAMS", 50))
UNFIT = "not finite, or refused by JAX"
_GROUP = 25


def operand(rng, type_, name):
    """With repeats, negative indices, and NaN in its padding."""
    shape, nse = type_.shape, 0 if name == "empty" else int(rng.choice([1, 6, 6, 20]))
    sizes = np.array(shape, np.int32)
    indices = rng.integers(-sizes, sizes + 1, (nse, len(shape)), np.int32)
    data = numbers(rng, nse, type_.dtype)
    if jnp.issubdtype(data.dtype, jnp.inexact):
        data[~stored(indices, shape)] = np.nan
    a = BCOO((jnp.asarray(data), jnp.asarray(indices)), shape=shape)
    if name == "batched" and len(shape) > 1 and type_.size:
        data = numbers(rng, (shape[0], 3, *shape[2:]), type_.dtype)
        columns = rng.integers(0, shape[1] + 1, (shape[0], 3, 1), np.int32)
        return BCOO((jnp.asarray(data), jnp.asarray(columns)), shape=shape)
    return convert(a, name) if len(shape) == 2 and name in ("prepared", "bcsr") else a


def densely(a):
    """Without spbench, except to list a converted matrix's entries."""
    if not is_sparse(a):
        return a
    if not isinstance(a, BCOO):
        a = to_bcoo(a)
    if not math.prod(a.shape) or not a.ndim or not a.nse:  # It still depends on its values.
        return jnp.full(a.shape, a.data.sum(dtype=a.dtype))
    places = (np.arange(a.shape[0])[:, None], a.indices[..., 0]) if a.n_batch else a.indices.T
    target = jnp.zeros(a.shape, a.dtype).at[tuple(places)]
    return (target.max if a.dtype == bool else target.add)(a.data, mode="drop")


def arguments_for(program):
    rng = np.random.default_rng(program.seed)
    types = argument_types(program.shape, program.types)
    sparse = [operand(rng, *pair) for pair in zip(types, program.formats, strict=False)]
    d, v, s = (jnp.asarray(numbers(rng, t.shape, t.dtype)) for t in types[2:5])
    # A zero is what tempts an interpreter to drop a term.
    s = s if rng.random() < 0.6 else jnp.asarray(np.zeros_like(s))
    return [*sparse, d, v, s, jnp.asarray(rng.integers(-1, 3, 3, np.int32))]


def outcome(program, arguments, sparse, modes=contextlib.nullcontext, jacobian=jax.jacrev):
    """The program's results under its transformation. Only our own code runs in `modes`."""
    x, y, d, v, s, i = arguments
    arrays = [x.data, y.data, d, v, s]
    free = [n for n, array in enumerate(arrays) if jnp.issubdtype(array.dtype, jnp.floating)]

    def run(arrays, x=x, y=y, i=i):
        operands = with_data(x, arrays[0]), with_data(y, arrays[1]), *arrays[2:], i
        if not sparse:
            return program(*map(densely, operands))
        with modes():
            return [spbench.todense(r) for r in spbench.sparsify(program)(*operands)]

    def of_floats(*floats, **rest):
        return run(
            [floats[free.index(n)] if n in free else a for n, a in enumerate(arrays)], **rest
        )

    def flat(*floats, **rest):
        with jax.numpy_dtype_promotion("standard"):
            results = [jnp.real(r).astype(float).ravel() for r in of_floats(*floats, **rest)]
        return jnp.concatenate([*results, jnp.zeros(1)])

    def loss(*floats, **rest):
        out = flat(*floats, **rest)
        return out @ (np.arange(len(out)) % 3 + 1).astype(out.dtype)

    floats, way = [arrays[n] for n in free], program.way
    traced = {"x": x, "y": y, "i": i} if program.seed % 4 else {}
    if way == "eager":
        return jax.value_and_grad(loss, tuple(range(len(free))))(*floats) if free else run(arrays)
    if way == "vmap":
        chosen = [n for n in range(5) if program.seed >> n & 1] or [4]
        stacks = [
            jnp.stack([a, jnp.zeros_like(a)]) if n in chosen else a for n, a in enumerate(arrays)
        ]
        axes = [0 if n in chosen else None for n in range(5)]
        return jax.jit(lambda stacks, rest: jax.vmap(lambda a: run(a, **rest), (axes,))(stacks))(
            stacks, traced
        )
    if way == "jit" or not free or (way in ("jacobian", "hessian") and not (3 in free and v.size)):
        return jax.jit(run)(arrays, **traced)
    if way in ("jacobian", "hessian"):
        function = flat if way == "jacobian" else loss

        def of_v(v):
            return function(*(v if n == 3 else arrays[n] for n in free))

        if not sparse:
            return jax.jit((jacobian if way == "jacobian" else jax.hessian)(of_v))(v)
        return densely(jax.jit(getattr(spbench, way)(of_v))(v))
    if way == "jvp":
        ones = [jnp.ones_like(array) for array in floats]
        return jax.jit(lambda floats, rest: jax.jvp(lambda *f: flat(*f, **rest), floats, ones))(
            floats, traced
        )
    everything = tuple(range(len(free)))
    if way == "grad":
        return jax.jit(jax.value_and_grad(loss, everything))(*floats, **traced)
    return jax.jit(jax.grad(jax.jit(loss), everything))(*floats, **traced)


@contextlib.contextmanager
def strict_modes():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def verdict(program):
    """What became of a program. A wrong value or an internal error is raised."""
    arguments = arguments_for(program)
    try:
        with warnings.catch_warnings(action="ignore"):
            steps, wanted = jax.jit(
                lambda: (
                    program.steps(*map(densely, arguments)),
                    outcome(program, arguments, False),
                )
            )()
    except Exception:  # Such as a gradient through a loop of unknown length.
        return UNFIT
    wanted = jax.tree.leaves(wanted)
    scale = np.max([np.abs(np.asarray(x, complex)).max(initial=1) for x in (*steps, *wanted)])
    if not scale < 2**20:  # Below it, nothing is NaN and whole numbers are exact.
        return UNFIT

    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            modes = strict_modes if program.strict else contextlib.nullcontext
            actual = jax.tree.leaves(outcome(program, arguments, True, modes))
        except ValueError as error:
            if "a custom derivative rule needs" in str(error):
                return "refused"
            raise
    is_asymmetric = program.way == "hessian" and not np.array_equal(wanted[0], wanted[0].T)
    if is_asymmetric and np.isnan(actual[0]).any():
        return "refused"
    scale **= 2 if program.way == "hessian" else 1  # Each derivative magnifies a rounding.
    is_half = any(x.dtype == jnp.bfloat16 for x in (*steps, *arguments))

    def check(wanted):
        for got, want in zip(actual, wanted, strict=True):
            assert got.shape == want.shape
            assert got.dtype == want.dtype or program.way in ("jacobian", "hessian")
            allowed = (5e-2 if is_half else 1e-4) * scale * jnp.issubdtype(want.dtype, jnp.inexact)
            np.testing.assert_allclose(
                np.asarray(got, complex), np.asarray(want, complex), 0, allowed
            )

    try:
        check(wanted)
    except AssertionError:
        # JAX can disagree with itself. XLA's rewrites drop a NaN, as in `eye(n) / 0`, and an index
        # out of range is clamped in forward mode but dropped in reverse.
        with jax.disable_jit():
            check(jax.tree.leaves(outcome(program, arguments, False, jacobian=jax.jacfwd)))
    return "went dense" if any("sparsify:" in str(w.message) for w in warned) else "stayed sparse"


def tried(program):
    # Products of arrays this small would never be lazy.
    growth = mock.patch.object(products, "_LAZY_GROWTH", 0 if program.seed % 2 else 8)
    try:
        with jax.enable_x64(program.x64), growth:
            return verdict(program)
    except Exception as error:
        return error


ONCE_FLAGGED = {
    1798751174: ("d.T @ y; jnp.clip(1 / (t0 * v), -1, 1)", (1, 3), "float32", "bcoo bcoo", "jit"),
    1798749207: ("(x - v) @ d.T; t0[..., 2 * i]", (3, 4), "float32", "bcoo bcoo", "jacobian"),
    1798749330: (
        "jnp.nan_to_num(y @ odd(v), True, 1, 2, 3)",
        (3, 3),
        "complex64",
        "empty bcsr",
        "jit",
    ),
}


@pytest.mark.parametrize("seed", ONCE_FLAGGED)
def test_programs_that_were_once_flagged(seed):
    text, shape, dtype, formats, way = ONCE_FLAGGED[seed]
    lines, formats = tuple(text.split("; ")), tuple(formats.split())
    program = Program(lines, shape, (dtype,) * 3, formats, way, False, False, seed)
    assert tried(program) in ("stayed sparse", "went dense")


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST_SEED, FIRST_SEED + COUNT, _GROUP))
def test_generated_programs(first):
    verdicts = Counter()
    for program in map(generated, range(first, first + _GROUP)):
        if isinstance(found := tried(program), Exception):
            small = shrunk(program, lambda p, error=found: type(tried(p)) is type(error))
            raise AssertionError(f"To repeat it: tried({small})") from tried(small)
        verdicts[found] += 1
    print(dict(verdicts))
    assert verdicts[UNFIT] < _GROUP / 2
    if first // _GROUP % 6 == 5:
        jax.clear_caches()  # Or a long run fills the memory with compiled programs.


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + COUNT // 5))
def test_generated_programs_on_one_pattern(seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    shape = pick.choice([(4, 4), (3, 7), (40, 2), (1, 1), (20, 20)])
    a = operand(rng, jax.ShapeDtypeStruct(shape, np.float32), "bcoo")
    text, pattern = on_one_pattern(pick), densely(with_data(a, jnp.ones(a.nse))) > 0
    w = numbers(rng, (shape[1], 2))

    def results(assemble, softmax, grad):
        def loss(u, s):
            scope = {"jax": jax, "jnp": jnp, "assemble": assemble, "softmax": softmax, "grad": grad}
            scope |= {"u": u, "s": s, "w": w}
            y = eval(text, scope | {"x": assemble(u)}) @ w
            return jnp.sin(y.real + y.imag).sum(), y

        both = jax.grad(loss, (0, 1), has_aux=True)
        return jax.jit(jax.vmap(both, (None, 0)))(jnp.nan_to_num(a.data), np.float32([0.5, -2]))

    wanted = results(
        lambda u: densely(with_data(a, u)),
        lambda x, axis=-1: jax.nn.softmax(x, axis, where=pattern),
        lambda f: lambda x: jax.grad(f)(x) * pattern,
    )
    actual = results(spbench.assembler(a), spbench.softmax, spbench.grad)
    for got, want in zip(*map(jax.tree.leaves, (actual, wanted)), strict=True):
        np.testing.assert_allclose(got, want, 0, 1e-3 * np.abs(want).max(initial=1), err_msg=text)
