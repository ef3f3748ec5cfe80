"""Reading a matrix from a file."""

import os

import scipy.io
import scipy.sparse as sp


def read_matrix(path: str | os.PathLike[str]) -> sp.csr_array:
    """The matrix in a Matrix Market file."""
    return sp.csr_array(scipy.io.mmread(path))
