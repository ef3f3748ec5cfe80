"""The function that users call."""

import functools
import sys
from collections.abc import Callable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, get_args

import jax
from jax import lax
from jax.experimental.sparse import BCOO, BCSR
from jax.extend.core import Var

from ...kernels import SparseOperand, is_sparse
from ...kernels.operands.conversion import arrays_of, check_indices, to_bcoo
from ...kernels.operands.gradients import as_plain
from ...kernels.promotion import lenient
from ..jaxprs import Jaxpr, aval_of
from .densify import Densifier, OnDense
from .entries import at_first_copies, from_argument, from_operand
from .interpreter import Sparsifier
from .keys import merged_key
from .nonfinite.doubts import watched_step
from .rules import RULES
from .values import Held, Sparse, unless_shown

if TYPE_CHECKING:
    from flax import nnx


def sparsify(f: Callable[..., Any], *, on_dense: OnDense = "warn") -> Callable[..., Any]:
    """Makes a function of dense arrays run on sparse operands, anywhere in its arguments.

    Wherever the result of `f` on the dense operands is finite, this one equals it up to rounding,
    and so do its derivatives. An array result comes back as a BCOO or dense; `todense` takes
    either.

    Args:
        f: Any function that `jax.jit` could trace, or a Flax NNX module.
        on_dense: What to do when an operation needs a sparse array made dense: "warn", "error"
            or "allow". An array that cannot fit in memory is always refused.
    """
    if not callable(f):
        raise TypeError(f"sparsify needs a function, not {type(f).__name__}.")
    if on_dense not in get_args(OnDense):
        raise ValueError(f'on_dense is {on_dense!r}. Use "warn", "error" or "allow".')
    # An NNX module is passed in like an argument, so that it may change its own state.
    owner = f.__self__ if isinstance(f, MethodType) else f
    module = owner if isinstance(owner, _nnx_types("Module")) else None

    def call(module: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        if module is None:
            return f(*args, **kwargs)
        method = f.__func__ if isinstance(f, MethodType) else type(f).__call__
        return method(module, *args, **kwargs)

    @functools.wraps(f, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return _run(
            call, (module, args, kwargs), Sparsifier(RULES, Densifier(on_dense), watched_step)
        )

    return wrapped


def _run(call: Callable[..., Any], inputs: Any, interpreter: Sparsifier) -> Any:
    leaves, structure = jax.tree.flatten(inputs, is_leaf=is_sparse)
    sparse = {i: as_plain(leaf) for i, leaf in enumerate(leaves) if is_sparse(leaf)}
    for a in sparse.values():
        check_indices("sparsify", a)
    outputs: list[object] = []
    out_structure = jax.tree.structure(None)

    def traced(*dense: jax.Array) -> list[jax.Array]:
        nonlocal out_structure
        # Other arguments are closed over, so numbers and strings stay as they are.
        stand_ins = dict(zip(sparse, dense, strict=True))
        given = jax.tree.unflatten(structure, [stand_ins.get(i, x) for i, x in enumerate(leaves)])
        variables = _variables(given)
        before = [variable.get_value() for variable in variables]
        result = call(*given)
        after = [variable.get_value() for variable in variables]
        changed = {i: new for i, new in enumerate(after) if new is not before[i]}
        outputs[:], out_structure = jax.tree.flatten((result, changed))
        return [x for x in outputs if isinstance(x, jax.core.Tracer)]

    avals = [_dense_type(a) for a in sparse.values()]
    jaxpr = jax.make_jaxpr(traced)(*avals)
    results = iter(_results(interpreter, jaxpr, list(sparse.values())))
    returned = [next(results) if isinstance(x, jax.core.Tracer) else x for x in outputs]
    result, changed = jax.tree.unflatten(out_structure, returned)
    variables = _variables(inputs)
    for i, value in changed.items():
        variables[i].set_value(value)
    return result


@lenient()
def _results(interpreter: Sparsifier, jaxpr: Jaxpr, operands: list[SparseOperand]) -> list[object]:
    makers = {v: eqn for eqn in jaxpr.eqns for v in eqn.outvars}

    def returned(x: Held, variable: Any) -> object:
        x = unless_shown(x)
        if isinstance(variable, Var) and variable in makers:
            is_small = isinstance(x, Sparse) and x.built and not interpreter.dense.is_huge(x)
            x = (interpreter.dense if is_small else interpreter.dense.unfilled)(x, makers[variable])
        if isinstance(x, Sparse):
            return x.operand() if (found := _as_given(x, given)) is None else found
        array, wanted = jax.numpy.asarray(x), aval_of(variable)
        if jax.typeof(array).weak_type == wanted.weak_type:
            return array
        return lax.convert_element_type_p.bind(
            array, new_dtype=wanted.dtype, weak_type=wanted.weak_type, sharding=None
        )

    given = [(a, from_argument(a)) for a in operands]
    results = interpreter.watching(jaxpr).run(jaxpr, [x for _, x in given])
    return list(map(returned, results, jaxpr.outvars))


def _as_given(x: Sparse, given: Sequence[tuple[SparseOperand, Held]]) -> BCOO | None:
    """With the batch and dense axes of the operand whose pattern it has, and on its indices."""
    for a, own in given:
        has_axes = isinstance(a, BCOO | BCSR) and (a.n_batch or a.n_dense)
        if (
            has_axes
            and isinstance(own, Sparse)
            and (merged_key(own), own.shape) == (merged_key(x), x.shape)
        ):
            values = (
                at_first_copies(x.values, from_operand(a, merges=False)) if x.merged else x.values
            )
            a = to_bcoo(a)
            shape = (*a.shape[: a.n_batch], *a.data.shape[a.n_batch :])
            return BCOO((values.reshape(shape), a.indices), shape=a.shape)
    return None


def _dense_type(a: SparseOperand) -> jax.ShapeDtypeStruct:
    """It is whole on a's mesh. Inside shard_map, it varies as any of a's arrays does."""
    types = [jax.typeof(leaf) for leaf in arrays_of(a)]
    varying = frozenset().union(*(type_.manual_axis_type.varying for type_ in types))
    if types[0].sharding.mesh.empty:
        return jax.ShapeDtypeStruct(a.shape, a.dtype)
    sharding = types[0].sharding.update(spec=jax.sharding.PartitionSpec())
    axes = types[0].manual_axis_type.update(varying=varying)
    return jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding, manual_axis_type=axes)


def _variables(tree: Any) -> list["nnx.Variable"]:
    kind = _nnx_types("Variable")
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _nnx_types(name: str) -> tuple[type[Any], ...]:
    """An NNX class, if the user has imported NNX. spbench's kernels never do."""
    nnx = sys.modules.get("flax.nnx")
    return (getattr(nnx, name),) if nnx else ()
