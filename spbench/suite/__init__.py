"""The case registry, and the harness that measures it.

This package is also loaded under an alias, beside another commit's `spbench` (see `alias`). So its
imports are relative, and only `under_test` reaches the code being measured.
"""
