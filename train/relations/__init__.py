"""`train-relations`."""
