"""The suite as asv sees it, with a file for each family. The benchmarks are in `benchmarks/`."""
