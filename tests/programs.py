"""Random programs as Python text, so that a failure shrinks to a few lines that can be rerun."""

import dataclasses
import functools
import random
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# {a} and {b} are earlier results, or the sparse `x` and `y`. The other arguments are dense: `d` has
# x's shape, `v` lies along its last axis, `s` is a scalar and `i` holds three indices.
# On small whole numbers these are exact, so the steps that jump can follow them.
EXACT = """
{a} + {b}; {a} - {b}; {a} * {b}; -{a}; {a} * s; {a} * v; {a} * d; {a} + s; {a} - v; 2 * {a}; {a} + 0
{a} / 2; {a} ** 2; {a} * 0.5; {a}.astype(float); {a}.astype(jnp.complex64) * 1j; jnp.real({a})
{a}.T; {a}[::-1]; {a}[1:]; {a}[:0]; {a}[..., ::2]; {a}[0]; {a}[..., -1]; {a}[None]; {a}[..., None]
{a}[i % len({a})]; {a}[..., i % {a}.shape[-1]]; {a}[i[0]]; {a}[i % len({a}), -(i % 2)]
{a}[i + 2]; {a}[..., 2 * i]; {a}[i * 3, i]; {a}[np.array([9, 0])]
jnp.take({a}, i + 2, 0, fill_value=1)
{a}[np.array([-1, 0, -1])]; {a}[0, 0]; {a}.ravel()
{a}.at[i + 2].get(mode="fill", fill_value=0); {a}.at[i.astype(jnp.uint8)].get(mode="clip")
{a}.reshape({a}.shape[::-1]); {a}.reshape({a}.shape[::-1], order="F"); {a}.reshape(2, -1)
jnp.pad({a}, 1); jnp.concatenate([{a}, {b}]); jnp.stack([{a}, {b}], -1); jnp.roll({a}, 1, 0)
jnp.tile({a}, (2, 1)); jnp.kron({a}, {b}); jnp.outer({a}, {b})
jnp.broadcast_to({a}, (2, *{a}.shape))
jnp.split({a}, [1])[1]; lax.dynamic_slice_in_dim({a}, i[0], 1); jnp.tril({a}); jnp.triu({a}, 1)
{a}.sum(); {a}.sum(0); {a}.sum(-1, keepdims=True); {a}.cumsum(0); jnp.trace({a}); jnp.vdot({a}, {b})
{a} @ v; {a} @ {b}.T; {a}.T @ {b}; d.T @ {a}; jnp.einsum("...j,...j->...", {a}, {b})
jnp.einsum("...j,j->...j", {a}, v)
jnp.matmul({a}, d.T, preferred_element_type=jnp.result_type({a}, d, jnp.int32))
({a} - v) @ d.T; d.T @ ({a} + s); ({a} + v).T @ ({b} - s); ({a} * s + v).sum(0)
{a} * jnp.outer(v, v)
jnp.diag({a}); jnp.diag({a}, 1); jnp.diagonal({a}, -1); jnp.diag(v) @ {a}.T; {a} @ jnp.diag(v)
{a} + jnp.eye(*{a}.shape); {a} * (1 - jnp.eye(*{a}.shape, k=1)); jnp.diag({a}.sum(1)) - {a}
jnp.kron(jnp.eye(2), {a}); jnp.eye(len(v), k=-1); jnp.zeros_like({a}); jnp.ones_like({a})
{a}.at[0].set(0); {a}.at[..., 1].set(s); {a}.at[1, 0].set(7); {a}.at[i, i].add(s); {a}.at[i].add(v)
{a}.at[i[0]].set({b}[0]); {a}.at[i].set(0); {a}.at[1:3].set({b}[:2]); {a}.at[..., i].subtract(1)
{a}.at[i + 2].add(1, mode="clip"); {a}.at[np.array([0, 0, 9])].set(s)
d.at[i].add({a}[i % len({a})])
lax.dynamic_update_slice_in_dim({a}, {b}[:1], i[0], 0); jnp.zeros_like({a}).at[1].set({b}[0])
jax.ops.segment_sum({a}, jnp.resize(i, len({a})), 2)
jax.vmap(lambda row, k: row.at[k].add(1))({a}, jnp.resize(i, len({a})))
lax.fori_loop(0, 3, lambda k, c: c + k.astype(c.dtype), {a})
lax.fori_loop(0, 2, lambda k, c: c + {b}, {a})
lax.fori_loop(0, 3, lambda k, c: c + {a} * k.astype(c.dtype), jnp.zeros_like({a}))
lax.fori_loop(0, 2, lambda k, c: c.T, {a})
lax.fori_loop(0, i[1] % 3, lambda k, c: c - {b}, {a})
lax.fori_loop(0, 3, lambda k, c: c.at[k].add(1), {a})
lax.scan(lambda c, _: ((c[0] + c[1], c[1] + 1), 0), ({a}, {a}.dtype.type(0)), length=2)[0][0]
lax.scan(lambda c, _: ((c[1], c[0]), c[0]), ({a}, {b}), length=3)[1]
lax.map(lambda row: row * s, {a})
lax.scan(lambda c, row: (c + row, c), jnp.zeros_like({a}[0]), {a}, reverse=True)[1]
lax.fori_loop(0, 3, lambda k, c: lax.cond(k > 0, lambda: c + {b}, lambda: c), {a})
lax.cond(i[0] > 0, lambda: {a}, lambda: {b})
lax.switch(i[1], [jnp.negative, jnp.zeros_like, lambda c: c + 1], {a})
jax.jit(lambda c: c * s)({a}); jax.checkpoint(lambda c: c * v + {b})({a}); lax.stop_gradient({a})
masked(d, {a}); masked({a}, {b}); shifted({a}, s); mirrored({a}); pooled({a}, v)
jax.vmap(mirrored)({a}); joined({a}, {b}); joined({a}, {b}.T)
jnp.where(d > 0, {a}, 0); jnp.where(v > 0, {a}, {b})
{a} - thin({a}, v); ({a} + thin({a}, v) * s).sum(0); ({a} - thin({a}, v)) @ v; thin({a}, v).T @ {b}
{a}[..., None] * v; ({a}[..., None] * v) @ d.T; {a}[np.ix_(i, i)]
jnp.convolve({a}.ravel(), v, "same")
"""
JUMPING = """
jax.nn.relu({a}); abs({a}); jnp.sign({a}); jnp.maximum({a}, {b}); jnp.minimum({a}, s)
jnp.clip({a}, -1, 2)
{a} > 0; {a} != {b}; {a} == 0; ({a} > 0) & ({b} < 0); ({a} > 0) | ({b} > s); jnp.round({a} / 2)
{a} % 3
jnp.where({a} > 0, {b}, 0); jnp.where({a} < s, 1.5, 0.0); jnp.where({a} != 0, d, {b}); {a} // 2
{a}.max(); {a}.min(0); {a}.max(-1); {a}.any(); {a}.all(0); {a}.argmax(-1); jnp.count_nonzero({a})
{a}.astype(int); {a}.astype(int).astype(jnp.uint8); {a}.astype(int).astype(jnp.int8) * 100
{a}.astype(bool); {a}.argmin(0); lax.top_k({a}, 2)[0]; lax.top_k({a} + s, 1)[1]
jnp.where({a} != 0, {b} - thin({a}, v), 0); {a} * jax.nn.relu(thin({a}, v)); {a} > {b}.sum(0)
{a}.max(0, where={b} != 0, initial=-9); jnp.where({a} != 0, {a}, v).min(0)
jnp.where({a}[..., None] != 0, {b}[..., None] - v, -9).max(-2); jax.nn.relu({a} - thin({a}, v))
lax.fori_loop(0, 2, lambda k, c: jnp.where(c != 0, c @ {b}.T @ {b}, 0), {a})
jnp.where(jax.random.bernoulli(jax.random.key(1), 0.5, {a}.shape), {a}, 0)
jnp.where({a} > 0, jnp.log(jnp.where({a} > 0, {a}, 1)), 0) > 0.5; jax.nn.one_hot({a}.astype(int), 3)
"""
ROUNDING = """
jnp.tanh({a}); jnp.exp(jnp.tanh({a})); jnp.expm1(jnp.tanh({a})); jnp.log1p({a} * {a})
jax.nn.silu({a})
jax.nn.sigmoid({a}) * {b}; jax.nn.softmax({a} * s); {a} / (2 + jnp.tanh({b})); {a}.mean(0)
{a}.var(-1); jax.nn.softmax({a}, where=x != 0); jax.nn.softmax({a} * s, 0, where=y > 0)
jax.nn.softmax(d @ d.T / 9, where=x != 0) @ {a}; jax.nn.softmax({a}[None] + v, where=y != 0)
({a} - {a}.mean(0)) @ v; (({a} - {a}.mean(0)) / jnp.sqrt({a}.var(0) + 1)) @ d.T
jnp.sqrt({a} * {a} + 1); jnp.sqrt({a} * {a} + thin({a}, v) ** 2 + ({a} == 0))
jax.nn.softmax(jnp.where({a} != 0, {b}, -jnp.inf)); jax.nn.logsumexp({a}, 0, where={b} == 0)
jax.nn.softmax({a} + jnp.where({b} == 0, 0, -jnp.inf), 0); {a} * jax.nn.softplus({b} - thin({a}, v))
jnp.logaddexp({a}, {b}); jax.grad(lambda c: (jnp.tanh(c) * {b}).sum())({a})
{a}.astype(jnp.bfloat16)
jax.jvp(lambda c: c * jnp.tanh(c), ({a},), ({b},))[1]
jax.grad(lambda u: (jnp.tanh({a} * u)).sum())(v)
"""
# Each makes NaNs, infinities or negative zeros, and then tests for them. `w` is `v` with some.
TESTING = """
jnp.nan_to_num({a} / {a}.sum(-1, keepdims=True), nan=0.5, posinf=2, neginf=3); jnp.isnan({a} / {b})
jnp.isinf({a} / d); jnp.nansum(jnp.sign({a} / ({b} != 0))); ({a} / s) != 0; {a} / v >= 0
jnp.nan_to_num({a} * w, nan=1, posinf=2, neginf=3); jnp.isfinite(({a} * w).T[::-1] + {b}.T)
jnp.nan_to_num({a} @ w, nan=1, posinf=2, neginf=3); jnp.isnan(({a} - s) @ w); ({a} @ w).astype(bool)
jnp.isnan(({a} * w).sum(0)); jnp.isnan(jax.nn.relu({a} * w).max(-1)); jnp.isnan({a} @ ({b} * w).T)
jnp.isnan(lax.fori_loop(0, 2, lambda k, c: c * w, {a} * w)); jnp.isnan(jnp.take({a}, i + 2, 0))
jnp.where({a} * w > 0, {b}, s); jnp.isnan(jnp.where({a} != 0, {b} * w, 0))
jnp.signbit(-{a}); jnp.signbit({a} * s); jnp.signbit(({a} * {b}).T); jnp.clip(1 / ({a} * v), -1, 1)
jnp.copysign(2, jnp.where(d > 0, -{a}, {b})); jnp.angle(-{a}) > 1
"""
# These run outside `sparsify`, on `Prepared` matrices of one pattern. `u` has the triplets' values.
ON_ONE_PATTERN = """
{a} + {b}; {a} - {b}; -{a}; s * {a}; {a} * 2; {a} / (1 + s * s); {a}.conj(); {a}.T.T * 0.5
{a}.astype(jnp.complex64) * 1j; {a} * jnp.tanh({b}.diagonal().real.sum()); assemble(u * u - s)
jax.tree.map(jnp.add, {a}, {b}); jax.tree.map(lambda leaf: leaf * jnp.tanh(abs(leaf) ** 2 * s), {a})
jax.tree.map(jnp.subtract, {a}, grad(lambda c: jnp.sin((c @ w).real).sum())({b}))
softmax(x + s * x); softmax(assemble(jnp.sin(u)), 0); softmax(x / 3, (0, 1)) + {a}
"""
STEPS = [
    (text.strip(), kind)
    for kind, table in (
        ("exact", EXACT),
        ("jumping", JUMPING),
        ("testing", TESTING),
        ("rounding", ROUNDING),
    )
    for text in re.split("[;\n]", re.sub(r"\bw\b", "odd(v)", table.strip()))
]
SHAPES = [(4, 4), (3, 4), (4, 4), (3, 3), (5, 2), (1, 3), (4,), (2, 3, 2), (0, 3), (3, 0), ()]
TYPES = ["float32"] * 6 + ["float64", "bfloat16", "complex64", "int32", "uint8", "int8", "bool"]
WAYS = ["jit", "grad", "jvp", "vmap", "grad of jit", "jacobian"] * 3 + ["grad", "eager", "hessian"]
OPERANDS = ["bcoo", "bcoo", "prepared", "prepared", "bcsr", "batched", "empty"]
ARGUMENTS = ("x", "y", "d", "v", "s", "i")
_MOST_ELEMENTS = 600


@jax.custom_vjp
def masked(w, m):
    return w * m


masked.defvjp(lambda w, m: (w * m, (w, m)), lambda saved, g: tuple(_summed_as(g, x) for x in saved))


@jax.custom_vjp
def pooled(a, v):
    return a * 2


pooled.defvjp(
    lambda a, v: (a * 2, (a, v)),
    lambda saved, g: (_summed_as(g * 3, saved[0]), jnp.full_like(saved[1], jnp.real(g.sum()))),
)


@jax.custom_jvp
def shifted(a, s):
    return a * 2


shifted.defjvp(lambda p, t: (shifted(*p), (t[0] + t[1].astype(p[0].dtype)) * 2))


@jax.custom_jvp
def mirrored(a):
    return a * 2


mirrored.defjvp(lambda p, t: (mirrored(*p), jnp.flip(t[0]) * 2))


@jax.custom_jvp
def joined(a, b):
    return a + b * a.dtype.type(2)


joined.defjvp(lambda p, t: (joined(*p), jax.jvp(joined.fun, p, t)[1]))


def thin(a, v):
    """An array of a's shape that need not be formed."""
    return jnp.resize(v, (len(a), 1)) @ jnp.resize(v[::-1], (1, a.shape[1]))


def odd(v):
    return lax.stop_gradient(jnp.where(v == 1, np.inf, jnp.where(v == -2, np.nan, v)))


def _summed_as(g, x):
    total = jnp.real(g) if g.shape == x.shape else jnp.real(g).sum()
    return jnp.broadcast_to(total, x.shape).astype(x.dtype)


SCOPE = {"jax": jax, "jnp": jnp, "np": np, "lax": lax}
SCOPE |= {f.__name__: f for f in (masked, pooled, shifted, mirrored, joined, odd, thin)}


@dataclasses.dataclass(frozen=True, repr=False)
class Program:
    lines: tuple[str, ...]
    shape: tuple[int, ...]
    types: tuple[str, str, str]  # Of x, of y, and of the dense arguments.
    formats: tuple[str, str]
    way: str
    x64: bool
    strict: bool  # Whether to run under JAX's strict modes for promotion.
    seed: int

    def steps(self, *arguments):
        """The result of every line."""
        scope = SCOPE | dict(zip(ARGUMENTS, arguments, strict=True))
        # The lines themselves promote freely.
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            for n, line in enumerate(self.lines):
                scope[f"t{n}"] = eval(line, scope)
        return [scope[f"t{n}"] for n in range(len(self.lines))]

    def __call__(self, *arguments):
        """The results that no later line uses."""
        used = set(re.findall(r"\bt(\d+)\b", " ".join(self.lines)))
        return [x for n, x in enumerate(self.steps(*arguments)) if str(n) not in used]

    def __repr__(self):
        return f"Program{dataclasses.astuple(self)}"


def argument_types(shape, types):
    shapes = shape, shape, shape, shape[-1:], (), (3,)
    dtypes = map(jax.dtypes.canonicalize_dtype, (*types, types[2], types[2], "int32"))
    return list(map(jax.ShapeDtypeStruct, shapes, dtypes))


@functools.cache
def _result_type(line, known, x64):
    """None if the line does not fit its operands."""

    def run(*arrays):
        return eval(line, SCOPE | dict(zip(dict(known), arrays, strict=True)))

    try:
        return jax.eval_shape(run, *dict(known).values())
    except Exception:
        return None


def generated(seed):
    rng = random.Random(seed)
    pick = rng.choice
    shape, first, x64 = pick(SHAPES), pick(TYPES), pick([False, False, True])
    types = first, *(first if rng.random() < 0.75 else pick(TYPES) for _ in "yd")
    rounded = {name for name, type_ in zip("xy", types, strict=False) if type_ == "bfloat16"}
    # Under jit, XLA makes a product with a mask a selection, and False * inf is no longer NaN.
    masks = {
        name
        for name, type_ in zip("xydvs", (*types, types[2], types[2]), strict=True)
        if type_ == "bool"
    }
    lines, length = [], rng.randint(2, 6)
    with jax.enable_x64(x64), warnings.catch_warnings(action="ignore"):
        known = dict(zip(ARGUMENTS, argument_types(shape, types), strict=True))
        while len(lines) < length:
            names = [name for name in known if name not in ARGUMENTS[2:]]
            text, kind = pick(STEPS)
            line = text.format(a=pick([*names, names[-1], names[-1]]), b=pick(names))
            used = {name: known[name] for name in known if re.search(rf"\b{name}\b", line)}
            is_rounded = bool(rounded & set(used)) or types[2] == "bfloat16"
            result = _result_type(line, tuple(used.items()), x64)
            fits = result is not None and result.size <= _MOST_ELEMENTS
            fits &= not (kind == "testing" and masks & set(used))
            if fits and not (kind in ("jumping", "testing") and is_rounded):
                masks |= {f"t{len(lines)}"} if masks & set(used) or result.dtype == bool else set()
                rounded |= {f"t{len(lines)}"} if is_rounded or kind == "rounding" else set()
                known[f"t{len(lines)}"] = result
                lines.append(line)
    formats = tuple(pick(OPERANDS) for _ in "xy")
    return Program(tuple(lines), shape, types, formats, pick(WAYS), x64, pick([False, True]), seed)


def on_one_pattern(rng):
    """An expression in `x`, `u` and `s`."""
    steps, results = re.split("[;\n]", ON_ONE_PATTERN.strip()), ["x"]
    for _ in range(rng.randint(3, 6)):
        results.append(f"({rng.choice(steps).format(a=results[-1], b=rng.choice(results))})")
    return results[-1]


def shrunk(program, fails):
    """Drops lines and special settings for as long as it still `fails`."""
    for simpler in _simpler(program):
        if simpler != program and fails(simpler):
            return shrunk(simpler, fails)
    return program


def _simpler(program):
    for n in reversed(range(len(program.lines) if len(program.lines) > 1 else 0)):
        # Its first operand takes its place, and later results move up.
        operand = re.search(r"\b(x|y|t\d+)\b|$", program.lines[n])[0] or "x"
        names = {f"t{k}": f"t{k - 1}" for k in range(n + 1, len(program.lines))} | {
            f"t{n}": operand
        }
        rest = (*program.lines[:n], *program.lines[n + 1 :])
        lines = (re.sub(r"\bt\d+\b", lambda m, to=names: to.get(m[0], m[0]), line) for line in rest)
        yield dataclasses.replace(program, lines=tuple(lines))
    plain = {"way": "jit", "formats": ("bcoo",) * 2, "types": ("float32",) * 3}
    for name, value in (plain | {"x64": False, "strict": False}).items():
        yield dataclasses.replace(program, **{name: value})
