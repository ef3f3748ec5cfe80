"""Training programs of the `model` family."""
