"""Dense or sparse, for your own matrix or function: `spbench bench` and `spbench.measure`."""
