"""Comparing two commits: exact evidence first, then timings in fresh pairs of processes."""
