"""Where the kernel tests run: the CPU, an accelerator, or the CUDA sources built for the host."""

import os

import jax

ON_DEVICE = os.environ.get("SPBENCH_TEST_DEVICE", "0") not in ("", "0")
CUDA_ON_HOST = os.environ.get("SPBENCH_CUDA_ON_HOST")  # The library's path.

if ON_DEVICE:
    TARGET = {"gpu": "cuda"}.get(jax.default_backend(), jax.default_backend())
else:
    TARGET = "cuda" if CUDA_ON_HOST else "cpu"

# The back end for tests that are about the results, and should meet our own kernels if any.
OURS = "auto" if TARGET == "tpu" else "native"
# How the names of the native handlers start.
HANDLER = "spbench_cuda_" if TARGET == "cuda" else "spbench_"
