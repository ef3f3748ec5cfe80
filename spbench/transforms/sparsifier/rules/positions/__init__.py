"""Rules that move, pick or write entries."""
