"""Sparse Jacobians and a Hessian. `prepare` is the set-up, and `params` hold the colours.

`spbench` detects the pattern, `prepared` is given it as the rivals are, and `checked` is `prepared`
with the check that the rivals lack. A name that ends in `-rev` works in reverse mode.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial
from scipy.sparse import csr_array

from spbench_runner import Arguments, Case, Expected, Facts, Implementation, Profile, Skipped

from .common import systems
from .common.family import family
from .common.impls import Function, Impls
from .common.inputs import seeded
from .common.measured import spbench

# The rivals list each pair of entries in a row. This many take them seconds and a gigabyte.
_MAX_RIVAL_PAIRS = 5_000_000


def _inputs(build: Callable[[int], systems.System], size: int) -> Arguments:
    system, x = build(size), seeded((size,), np.float32, seed=1)
    return _derivative(system, x).astype(bool).astype(np.float32), system, x


def _derivative(system: systems.System, x: np.ndarray) -> csr_array:
    return csr_array(system.derivative(x.astype(float))).sorted_indices()


def _reference(pattern: csr_array, system: systems.System, x: np.ndarray) -> tuple[Expected]:
    exact = _derivative(system, x)
    return (Expected(exact, 1e-5 * (np.abs(exact.data) + 1)),)


def _load(pattern: csr_array, system: systems.System, x: np.ndarray) -> Arguments:
    return Partial(system.f), BCOO.from_scipy_sparse(pattern), jax.device_put(x)


def _load_rival(package: str, pattern: csr_array, *rest: Any) -> Arguments:
    try:
        import_module(package)
    except ModuleNotFoundError:
        raise Skipped(f"{package} is not installed") from None
    except Exception as error:
        raise Skipped(f"{package} does not import with this JAX: {error}") from error
    if (pairs := np.square(np.diff(pattern.indptr), dtype=float).sum()) > _MAX_RIVAL_PAIRS:
        raise Skipped(f"its set-up would go through {pairs:,.0f} pairs of entries")
    return _load(pattern, *rest)


def _ours(name: str, detects: bool, check: bool) -> Implementation:
    def prepare(f: Function, pattern: BCOO, x: jax.Array) -> Arguments:
        build = getattr(spbench, name)
        build.cache_clear()  # Or only the first set-up would colour the pattern.
        derivative = build(f, None if detects else pattern, check=check)
        if detects:
            derivative.analyse(x)
        return derivative, x

    def facts(derivative: Any, x: jax.Array) -> Facts:
        analysis = derivative.analyse(x)
        return {"colours": analysis.forward + analysis.reverse}

    return Implementation(_load, _call, prepare, facts=facts)


def _call(derivative: Function, x: jax.Array) -> Any:
    return derivative(x)


def _dense(transform: Function) -> Implementation:
    return Implementation(
        _load,
        lambda f, pattern, x: transform(f)(x),
        load_bytes=lambda pattern, system, x: 8 * x.size**2,  # The seeds and the result.
    )


def _sparsejac(direction: str, inner: Function) -> Implementation:
    def prepare(f: Function, pattern: BCOO, x: jax.Array) -> Arguments:
        return Partial(getattr(import_module("sparsejac"), direction)(inner(f), pattern)), x

    def facts(derivative: Any, x: jax.Array) -> Facts:
        held = inspect.getclosurevars(derivative.func).nonlocals
        colourings = [value for name, value in held.items() if name.endswith("put_coloring")]
        return {"colours": int(colourings[0].max()) + 1} if colourings else {}

    return Implementation(partial(_load_rival, "sparsejac"), _call, prepare, facts=facts)


def _asdex(name: str) -> Implementation:
    def prepare(f: Function, pattern: BCOO, x: jax.Array) -> Arguments:
        asdex = import_module("asdex")
        colouring = getattr(asdex, f"{name}_coloring_from_sparsity")(pattern)
        derivative = getattr(asdex, f"{name}_from_coloring")(f, colouring)
        derivative.colours = int(colouring.num_colors)
        return Partial(derivative), x

    return Implementation(
        partial(_load_rival, "asdex"),
        _call,
        prepare,
        facts=lambda derivative, x: {"colours": derivative.func.colours},
    )


def _impls(name: str, inner: Function) -> Impls:
    """The derivative is the Jacobian of `inner(f)`."""
    return {
        "dense": _dense(lambda f: jax.jacfwd(inner(f))),
        "dense-rev": _dense(lambda f: jax.jacrev(inner(f))),
        "spbench": _ours(name, detects=True, check=False),
        "prepared": _ours(name, detects=False, check=False),
        "checked": _ours(name, detects=False, check=True),
        "sparsejac": _sparsejac("jacfwd", inner),
        "sparsejac-rev": _sparsejac("jacrev", inner),
        "asdex": _asdex(name),
    }


_JACOBIAN, _HESSIAN = _impls("jacobian", lambda f: f), _impls("hessian", jax.grad)
# By operation: the system, its implementations, and the unknowns that each profile adds.
_TABLE: dict[str, tuple[Function, Impls, dict[str, tuple[int, ...]]]] = {
    "banded": (systems.banded, _JACOBIAN, {"default": (2048,), "full": (65_536,)}),
    "reaction-diffusion": (
        systems.reaction_diffusion,
        _JACOBIAN,
        {"smoke": (128,), "default": (32_768,), "full": (2048, 1_002_528)},
    ),
    "graph": (systems.graph, _JACOBIAN, {"default": (2048,), "full": (32_768,)}),
    "arrowhead": (systems.arrowhead, _JACOBIAN, {"default": (500,), "full": (1000, 10_000)}),
    "flax": (systems.flax, _JACOBIAN, {"default": (2048,), "full": (32_768,)}),
    "hessian": (systems.membrane, _HESSIAN, {"default": (2304,), "full": (65_536,)}),
}


@family
def cases(profile: Profile) -> Iterator[Case]:
    for operation, (build, impls, sizes) in _TABLE.items():
        chosen = sizes.values() if profile.name == "full" else [sizes.get(profile.name, ())]
        for size in sorted(size for group in chosen for size in group):
            inputs = partial(_inputs, build, size)
            yield Case(f"jacobian/{operation}/{size}", inputs, _reference, impls)
