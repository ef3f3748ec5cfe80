"""A `jit` that compiles small programs sooner."""

import functools

import jax
import jax.numpy as jnp


def jit(f):
    return jax.jit(f, compiler_options=_options())


@functools.cache
def _options():
    """Where XLA still has its older code generator, that one takes half the time."""
    options = {"xla_cpu_parallel_codegen_split_count": 1, "xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(jnp.negative, compiler_options=options)(1)
    except jax.errors.JaxRuntimeError:
        del options["xla_cpu_use_fusion_emitters"]
    return options
