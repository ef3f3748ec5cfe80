"""The processes in which implementations run, and the one way to measure in them."""
