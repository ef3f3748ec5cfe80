"""What the kernels take: layouts, `Prepared`, `Sharded`, and conversion to them."""
