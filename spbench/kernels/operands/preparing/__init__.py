"""What `prepare` works out on the host: the layout, and the plans that kernels follow."""
