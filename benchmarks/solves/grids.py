"""Matrices on a square grid, in double precision."""

import numpy as np
import scipy.sparse as sp


def poisson(side: int) -> sp.csr_array:
    """With zeros on the boundary."""
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))


def poisson_eigenvalues(side: int) -> np.ndarray:
    line = 2 - 2 * np.cos(np.pi * np.arange(1, side + 1) / (side + 1))
    return np.add.outer(line, line).ravel()


def convection(side: int) -> sp.csr_array:
    """Diffusion in a steady flow, which is not symmetric."""
    line = sp.diags_array([-1.4, 2.0, -0.6], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))
