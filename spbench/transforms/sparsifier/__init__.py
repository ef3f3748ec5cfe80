"""`sparsify`: traces a function on dense arrays, and evaluates its jaxpr on sparse ones."""
