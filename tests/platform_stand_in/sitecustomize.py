"""Makes a process that is told JAX_PLATFORMS=cuda or tpu run JAX on the CPU, and say otherwise.

Only `jax.extend.backend.get_backend` is replaced, with the words that a real back end has.
"""

import os
import sys
from importlib.machinery import PathFinder
from types import SimpleNamespace
from unittest import mock

NAMED = os.environ.get("JAX_PLATFORMS", "").partition(",")[0]
BACKENDS = {
    "cuda": SimpleNamespace(platform="gpu", platform_version="PJRT C API\ncuda 13000"),
    "tpu": SimpleNamespace(platform="tpu", platform_version="PJRT C API\nTFRT TPU v5 lite"),
}


class JaxOnTheCpu:
    def find_spec(self, name, path, target=None):
        if name != "jax":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def on_the_cpu(module):
            with mock.patch.dict(os.environ, JAX_PLATFORMS="cpu"):
                execute(module)
            import jax.extend.backend

            real = jax.extend.backend.get_backend
            BACKENDS[NAMED].live_executables = lambda: real().live_executables()
            jax.extend.backend.get_backend = lambda: BACKENDS[NAMED]

        spec.loader.exec_module = on_the_cpu
        return spec


if NAMED in BACKENDS:
    sys.meta_path.insert(0, JaxOnTheCpu())
