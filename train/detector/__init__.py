"""`train-detector`."""
