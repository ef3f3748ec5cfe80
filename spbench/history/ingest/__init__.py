"""Other histories, asv results and the results branch, merged into a history."""
