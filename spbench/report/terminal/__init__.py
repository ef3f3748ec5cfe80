"""Text for a terminal or a log."""
