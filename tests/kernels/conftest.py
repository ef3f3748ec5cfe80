import os
from pathlib import Path

import jax
import numpy as np
import pytest

from spbench.kernels import native

if folder := os.environ.get("SANITIZED_LIBRARY"):  # Set by `make sanitize`.
    native.__path__ = [folder]
    assert b"__asan_report" in Path(native.library()._name).read_bytes()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def each_isa():
    """Iterates over this processor's instruction sets, switching to each in turn."""
    names = native.instruction_sets()

    def switch():
        for name in names:
            native.use_instruction_set(name)
            yield name

    yield switch
    native.use_instruction_set(names[0])
