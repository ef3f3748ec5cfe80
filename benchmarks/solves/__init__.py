"""Direct solves: the `solve` family, and the programs of `model` that need them."""
