"""A side is a checkout of one commit, with an environment of its own."""
