"""JAX's strict modes are for the user's code. Ours broadcasts and promotes on purpose."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import jax


@contextmanager
def lenient() -> Iterator[None]:
    """Wraps every way into our code, including the rules that JAX calls later."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"), _eager_allowed():
        yield


def _eager_allowed() -> AbstractContextManager[None]:
    """Inside shard_map, JAX fails to compute constants while `jax.set_mesh` names the devices."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return nullcontext()
    # The public `jax.set_mesh(None)` is refused while tracing.
    from jax._src import mesh, sharding_impls

    return sharding_impls._internal_use_concrete_mesh(mesh.empty_concrete_mesh)
