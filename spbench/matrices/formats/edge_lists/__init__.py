"""Lists of edges, in text."""
