"""Other libraries, each set up as its makers would."""
