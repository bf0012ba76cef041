"""`evaluate`, and each metric."""
