"""NaNs, infinities and negative zeros, which unstored elements would otherwise hide."""
