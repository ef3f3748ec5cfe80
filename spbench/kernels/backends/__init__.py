"""The kernels of each back end, the table that chooses among them, and their self-check."""
