"""Finding a suite's cases, with a loader for each form in which they are written."""
