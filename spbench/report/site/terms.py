"""What the names in spbench's own suite mean, in a line each."""

import re

from ..cases import CaseSummary, amount, operation_of

IMPLEMENTATIONS = {
    "dense": "ordinary JAX on the dense matrix",
    "dense-rev": "ordinary JAX, in reverse mode",
    "dense-tf32": "dense at JAX's default precision on a GPU, which keeps fewer digits",
    "segment": "a gather and segment_sum, written by hand",
    "bcoo": "stock JAX's sparse format, BCOO",
    "bcsr": "stock JAX's sparse format by rows, BCSR",
    "stock-sparsify": "the program under stock JAX's sparsify",
    "jax-cusparse": "stock JAX's sparse formats, through cuSPARSE",
    "spbench": "spbench's kernels on a plain BCOO",
    "prepared": "spbench's kernels, after spbench.prepare",
    "by-hand": "the program, adapted by hand to spbench's kernels",
    "by-entries": "prepared, on the GPU kernels that share out entries",
    "checked": "spbench's Jacobian, with its check of the pattern",
    "spsolve": "stock JAX's direct solver",
    "cg": "conjugate gradients, on a gather and segment_sum",
    "plain": "a simple threaded loop in C, compiled for the machine",
    "scipy": "SciPy's sparse arrays",
    "mkl": "Intel's library, MKL",
    "torch": "PyTorch's sparse tensors",
    "cusparse": "NVIDIA's library, called directly",
    "sparsejac": "the library sparsejac",
    "sparsejac-rev": "the library sparsejac, in reverse mode",
    "asdex": "the library asdex",
}
# The first that matches the start of an operation's name explains it.
_OPERATIONS = {
    r"matmul/vec-shuffled": "matrix × vector, with entries in random order",
    r"matmul/cols(\d+)-shuffled": r"matrix × \1 dense columns, with entries in random order",
    r"matmul/vec-(\w+)": r"matrix × vector, in \1",
    r"matmul/cols(\d+)-(\w+)": r"matrix × \1 dense columns, in \2",
    r"matmul/vec": "matrix × vector",
    r"matmul/cols(\d+)": r"matrix × \1 dense columns",
    r"matmul/transposed-vec": "transposed matrix × vector",
    r"matmul/transposed-cols(\d+)": r"transposed matrix × \1 dense columns",
    r"matmul/left(\d+)": r"\1 dense rows × matrix",
    r"matmul/sampled": "a dense product, only at the matrix's entries",
    r"matmul/sparse": "sparse × sparse",
    r"matmul/normal": "a product, and then one with the transpose",
    r"matmul/(vmap-vectors|vmap-values|batched)": "a batch of matrix × vector",
    r"grad/second": "a second derivative of a product: the gradient of its gradient",
    r"grad/\D+(\d+)": r"matrix × \1 columns, with both gradients",
    r"reduce/rows": "the sum of each row",
    r"reduce/cols": "the sum of each column",
    r"reduce/(max|min|mean)-rows": r"the \1 of each row",
    r"reduce/(max|min|mean)-cols": r"the \1 of each column",
    r"reduce/softmax": "the softmax of each row's entries",
    r"build/laplacian": "building a graph's Laplacian",
    r"build/kron": "a Kronecker product",
    r"build/assemble": "summing finite-element values into a matrix",
    r"jacobian/hessian": "a sparse Hessian",
    r"jacobian/(.+)": r"the sparse Jacobian of a \1 function",
    r"model/(linen|nnx)": "a Flax training step on word counts",
    r"model/spin-chain": "a quantum energy and its gradient",
    r"model/convolution": "a training step of a graph convolution",
    r"solve/positive": "a direct solve with a positive definite matrix",
    r"solve/general": "a direct solve with a general matrix",
    r"model/newton": "Newton's method on a PDE, and a gradient",
    r"model/random-field": "a random field's likelihood and its gradient",
    r"model/epoch": "an epoch of training on batches of 256 rows",
    r"model/factorisation": "a step of matrix factorisation, whose loss counts the entries alone",
    r"model/messages": "a training step of a graph layer that takes the maximum over neighbours",
    r"model/attention": "a training step of graph attention",
    r"model/pruned": "a training step of pruned layers",
    r"model/heat": "assembly and an implicit time step",
    r"model/inner-loop": "ten gradient steps in a loop",
    r"model/cg": "twenty steps of conjugate gradients",
    r"shard/data-parallel-(\d+)": r"a training step with the batch split \1 ways",
    r"shard/pmap-(\d+)": r"a product split \1 ways with pmap",
    r"shard/\w+-(\d+)": r"a product split \1 ways over a mesh of devices",
}
_MATRICES = {
    r"stencil": "a grid in which each point meets four neighbours",
    r"fem": "a finite-element mesh in three dimensions",
    r"powerlaw": "a graph with a few very long rows",
    r"circuit": "short rows of uneven length, as in a circuit",
    r"pruned": "a neural layer that keeps a tenth of its weights",
    r"blocks": "dense blocks at random places",
    r"uniform\w*-([\d.]+)pct": r"entries at random places, \1% full",
}


def operation(name: str) -> str:
    return _explained(_OPERATIONS, name)


def case(summary: CaseSummary) -> str:
    """Its operation, its matrix and its size, as far as they are known."""
    matrix = _explained(_MATRICES, summary.case.rpartition("/")[2])
    return "; ".join(filter(None, [operation(operation_of(summary.case)), matrix, size(summary)]))


def size(summary: CaseSummary) -> str:
    rows, cols, nnz = (amount(summary.params.get(name)) for name in ("rows", "cols", "nnz"))
    return f"{rows:,.0f} × {cols:,.0f}, {nnz:,.0f} entries" if rows and cols and nnz else ""


def _explained(table: dict[str, str], name: str) -> str:
    return next((m.expand(text) for form, text in table.items() if (m := re.match(form, name))), "")
