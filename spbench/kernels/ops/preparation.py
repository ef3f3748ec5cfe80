"""`prepare`."""

import os

from .. import native
from ..backends import pallas, table
from ..operands.assembly import assemble, concrete_matrix
from ..operands.layouts import Backend, accumulator_dtype, check_backend
from ..operands.prepared import Prepared
from ..operands.preparing.analysis import analyse
from ..promotion import lenient


@lenient()
def prepare(a: object, *, backend: Backend = "auto") -> Prepared:
    """Analyses a matrix once, so that later products with it are as fast as they can be.

    Entries are sorted, repeats merged and padding dropped. Stored zeros stay stored.

    It runs on the host, so call it outside `jit`. The result shares no buffer with `a`.

    Args:
        a: A concrete 2-D BCOO, BCSR, `Prepared`, SciPy sparse matrix or dense array, or one of
            JAX's older COO, CSR and CSC.
        backend: The back end that operations on the result use unless they name another.
    """
    check_backend(backend)
    csr = assemble(concrete_matrix("prepare", a, ", and with_values inside them for new values"))
    dtype = csr.values.dtype
    has_native = accumulator_dtype(dtype) in native.DTYPES
    if backend == "native" and not has_native:
        raise ValueError(f'The native back end has no kernel for {dtype}. Use backend="auto".')
    if backend == "pallas" and dtype not in pallas.DTYPES:
        raise ValueError(
            f"The pallas back end has no kernel for {dtype}. Convert the matrix to "
            'float32 or bfloat16, or use backend="auto".'
        )
    return analyse(
        csr,
        backend,
        dense=has_native and backend == "auto",
        blocks=backend == "pallas" or (backend == "auto" and table.trusts_blocks(dtype)),
        slices=has_native and backend != "xla" and table.target_platform() == "cpu",
        tiles=backend != "xla" and table.target_platform() == "cuda" and _wants_rows(),
        plans=backend in ("auto", "native") and table.target_platform() == "cpu",
    )


def _wants_rows() -> bool:
    chosen = os.environ.get("SPBENCH_CUDA_KERNELS") or "rows"
    if chosen not in ("rows", "entries"):
        raise ValueError(f"SPBENCH_CUDA_KERNELS is {chosen!r}. Use rows or entries.")
    return chosen == "rows"
