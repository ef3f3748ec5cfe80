"""Paired verdicts on two commits."""
