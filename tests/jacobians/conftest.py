import jax
import pytest


@pytest.fixture(autouse=True)
def _compile_quickly(request):
    """Compiling is most of these tests' time. Those about rounding need the real machine code."""
    name = "jax_disable_most_optimizations"
    before = jax.config.read(name)
    jax.config.update(name, before or "rounding" not in request.node.name)
    yield
    jax.config.update(name, before)
