"""`sparsify`: traces a function on dense arrays, and evaluates its jaxpr on sparse ones."""

from .api import sparsify

__all__ = ["sparsify"]
