"""Input matrices: seeded generators, and readers for the files that people have."""

from .folder import matrix_files
from .generators import block_sparse, circuit, fem_3d, power_law, pruned_layer, stencil_2d, uniform
from .read import read_matrix

__all__ = [
    "block_sparse",
    "circuit",
    "fem_3d",
    "matrix_files",
    "power_law",
    "pruned_layer",
    "read_matrix",
    "stencil_2d",
    "uniform",
]
