"""A module per family, each with a `cases(profile)` that the registry finds by itself."""
