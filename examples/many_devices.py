"""A sparse matrix times a vector on eight devices, which on a CPU are virtual."""

import jax
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO

import spbench

jax.config.update("jax_num_cpu_devices", 8)
source = scipy.sparse.random_array((8, 1000), density=0.05, rng=0)
a, v = BCOO.from_scipy_sparse(source), np.linspace(0, 1, 1000, dtype=np.float32)

results = [
    spbench.sparsify(jax.pmap(lambda row, v: row @ v, in_axes=(0, None)))(a, v),
    spbench.pmap(lambda row, v: row.todense() @ v, in_axes=(0, None))(a, v),
    spbench.pmap(spbench.matmul, in_axes=(0, None))(BCOO.fromdense(a.todense(), n_batch=1), v),
    spbench.shard(a, jax.make_mesh((8,), ("devices",))) @ v,
]
for result in results:
    np.testing.assert_allclose(result, source @ v, rtol=1e-5)
print(results[0])
