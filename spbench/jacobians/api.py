"""`jacobian` and `hessian`."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, get_args

import jax
from scipy.sparse import csr_array

from ..kernels.promotion import lenient
from . import probe
from .detection.tracing import detect, forget_patterns
from .evaluation import REFUSALS, JacobianProduct, evaluate, product
from .flat import ArgNums, Flat, blocks, flatten, gradient
from .pattern import Given, Pattern, given
from .plans import Mode, Plan, hessian_plan, jacobian_plan

_T = TypeVar("_T")


def jacobian(
    f: Callable[..., Any],
    sparsity: object = None,
    *,
    mode: Mode = "auto",
    check: bool = True,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
) -> "Derivative":
    """`jax.jacfwd` for a sparse Jacobian: a callable pytree that gives it as a sorted BCOO.

    The result has the output's axes and then the input's, with a BCOO for each pair of leaves. A
    complex output needs forward mode. `.analyse(*args)` makes no pass, and gives the `sparsity`
    as SciPy CSR and the numbers of `forward` and `reverse` passes.

    The last 16 colourings and detected patterns are cached, until `jacobian.cache_clear()`. Passes
    run as one batch, or in chunks once an array of the batch would pass 128 MiB.

    Args:
        f: A function of real arrays. If it is a pytree, such as an NNX module, its leaves become
            the result's.
        sparsity: The positions that may be nonzero, as a concrete NumPy, SciPy, BCOO or BCSR
            matrix. Without it they are detected whenever the result is called or traced.
        mode: "fwd" or "rev" for passes in that direction, "both" for the fewest passes in either,
            or "auto" for the cheapest that `f` allows.
        check: Whether to spend a random probe on catching a pattern that misses entries. That
            gives a ValueError, or NaN values under jit or vmap.
        argnums, has_aux: As for `jax.jacfwd`.
    """
    if mode not in get_args(Mode):
        choices = ", ".join(map(repr, get_args(Mode)))
        raise ValueError(f"jacobian: there is no mode {mode!r}. Choose from {choices}.")
    return _derivative("jacobian", f, sparsity, mode, check, argnums, has_aux)


def hessian(
    f: Callable[..., Any],
    sparsity: object = None,
    *,
    check: bool = True,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
) -> "Derivative":
    """`jax.hessian` for a sparse Hessian of a scalar function. See `jacobian`.

    The result has both triangles, even if `sparsity` has only one.
    """
    return _derivative("hessian", f, sparsity, "auto", check, argnums, has_aux)


def _clear_caches(forget_plans: Callable[[], None]) -> None:
    forget_plans()
    forget_patterns()


jacobian.cache_clear = functools.partial(_clear_caches, jacobian_plan.cache_clear)  # type: ignore[attr-defined]
hessian.cache_clear = functools.partial(_clear_caches, hessian_plan.cache_clear)  # type: ignore[attr-defined]


class Analysis(NamedTuple):
    """The pattern over the flattened results and arguments, and the passes that a call makes."""

    sparsity: csr_array
    forward: int
    reverse: int


@dataclasses.dataclass(frozen=True)
class _Options:
    name: str
    given: Given | None
    mode: Mode
    check: bool
    argnums: ArgNums
    has_aux: bool
    plain: "_Same | None"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Derivative:
    """The result of `jacobian` or `hessian`. Call it with the function's arguments."""

    # The function is in `_tree` if it is a pytree, and otherwise static.
    _tree: Any
    _options: _Options = dataclasses.field(metadata={"static": True})

    @property
    def _f(self) -> Callable[..., Any]:
        return self._options.plain.f if self._options.plain else self._tree

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        flat, pattern, aux = self._problem(args, kwargs)
        result = self._evaluated(flat, pattern)
        return (result, aux) if self._options.has_aux else result

    @lenient()
    def _evaluated(self, flat: Flat, pattern: Pattern) -> Any:
        name = self._options.name
        as_forward = name == "jacobian" and self._options.mode != "rev"

        def attempt(plan: Plan, swap: bool) -> tuple[jax.Array, JacobianProduct]:
            directions = {passes.reverse for passes in plan.passes} or {False}
            products = {
                reverse: product(flat, reverse != swap, as_forward) for reverse in directions
            }
            if not plan.passes:  # Only the probe would show that this direction is refused.
                jax.vmap(products[False].apply)(products[False].like[None])
            # Probed the way that most passes go, a missed entry spoils only its own row.
            probed = bool(plan.passes) and plan.passes[0].reverse
            return evaluate(flat, plan, products), products[probed]

        values, by = self._first_allowed(pattern, attempt)
        if self._options.check:
            self._check_if_empty(flat, pattern, by)
            values = probe.checked(name, values, pattern, by)
        return blocks(flat, pattern, values)

    def _check_if_empty(self, flat: Flat, pattern: Pattern, by: JacobianProduct) -> None:
        """Traced, a false pattern shows as NaN values, and an empty one has no value for that."""
        name = self._options.name
        if pattern.matrix.nnz or not self._options.given:
            return
        is_traced = isinstance(by.apply(by.like), jax.core.Tracer)
        if is_traced and (rows := detect(name, flat).matrix.nonzero()[0]).size:
            raise ValueError(
                f"{name}: the sparsity pattern is empty, but misses entries in row {rows[0]}. If "
                "they are always zero, pass check=False."
            )

    def analyse(self, *args: Any, **kwargs: Any) -> Analysis:
        """What a call with these arguments would do. It makes no pass."""
        flat, pattern, _ = self._problem(args, kwargs)

        def one_pass(x: jax.Array, reverse: bool) -> jax.Array:
            by = product(dataclasses.replace(flat, x=x), reverse)
            return jax.vmap(by.apply)(by.like[None])

        def attempt(plan: Plan, swap: bool) -> Analysis:
            for passes in plan.passes:
                jax.eval_shape(functools.partial(one_pass, reverse=passes.reverse != swap), flat.x)
            return Analysis(pattern.matrix.copy(), plan.count(swap), plan.count(not swap))

        return self._first_allowed(pattern, attempt)

    def _problem(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Flat, Pattern, Any]:
        """The function to differentiate, its pattern, and the auxiliary result."""
        options = self._options
        name, stated = options.name, options.given
        flat, aux = flatten(name, self._f, args, kwargs, options.argnums, options.has_aux)
        flat = gradient(flat) if name == "hessian" else flat
        if stated is None:
            pattern = detect(name, flat)
        else:
            leaves = jax.tree.leaves((flat.outputs, flat.inputs))
            shapes = [flat.shape, *([leaves[0].shape + leaves[1].shape] * (len(leaves) == 2))]
            if stated.shape not in shapes:
                raise ValueError(
                    f"{name}: the sparsity pattern has shape {stated.shape}, but the function "
                    f"needs {' or '.join(map(str, dict.fromkeys(shapes)))}."
                )
            pattern = stated.as_matrix(*flat.shape)
        return flat, pattern.symmetric if name == "hessian" else pattern, aux

    @lenient()
    def _first_allowed(self, pattern: Pattern, attempt: Callable[[Plan, bool], _T]) -> _T:
        """Only trying a direction shows whether the function has it."""
        refusal = None
        for plan, swap in self._plans(pattern):
            try:
                return attempt(plan, swap)
            except REFUSALS as error:
                refusal = refusal or error
        assert refusal is not None
        raise refusal

    def _plans(self, pattern: Pattern) -> Iterator[tuple[Plan, bool]]:
        """Plans, cheapest first, each with whether its passes go the other way than it says."""
        if self._options.name == "hessian":
            yield from ((hessian_plan(pattern), swap) for swap in (False, True))
            return
        mode = self._options.mode
        best = jacobian_plan(pattern, mode)
        yield best, mode == "rev" and not best.passes
        if mode == "auto" and not best.passes:
            yield best, True
        elif mode == "auto":
            if best.count(reverse=True):
                yield jacobian_plan(pattern, "fwd"), False
            if best.count(reverse=False):
                yield jacobian_plan(pattern, "rev"), False

    def __repr__(self) -> str:
        name = getattr(self._f, "__name__", type(self._f).__name__)
        return f"{self._options.name}({name})"


@dataclasses.dataclass(frozen=True, eq=False)
class _Same:
    """A function as static data. A callable object may hold arrays, which cannot be compared."""

    f: Callable[..., Any]

    def _key(self) -> tuple[int, int]:
        # Each look-up of a method makes a new object.
        return id(getattr(self.f, "__func__", self.f)), id(getattr(self.f, "__self__", None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


def _derivative(
    name: str, f: object, sparsity: object, mode: Mode, check: bool, argnums: ArgNums, has_aux: bool
) -> Derivative:
    if not callable(f):
        raise TypeError(f"{name} needs a function, not {type(f).__name__}.")
    numbers: ArgNums = (
        tuple(map(operator.index, argnums))
        if isinstance(argnums, Sequence)
        else operator.index(argnums)
    )
    stated = None if sparsity is None else given(name, sparsity)
    # A matrix is coloured now, so that the first call does not pay for it.
    if stated and len(stated.shape) == 2:
        if name == "jacobian":
            jacobian_plan(stated.pattern, mode)
        elif stated.shape[0] == stated.shape[1]:
            hessian_plan(stated.pattern.symmetric)
    plain = _Same(f) if jax.tree_util.all_leaves([f]) else None
    options = _Options(name, stated, mode, bool(check), numbers, bool(has_aux), plain)
    return Derivative(None if plain else f, options)
