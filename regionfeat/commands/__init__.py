"""The commands. Each parses its arguments and calls one of the package's public functions."""
