"""Datasets: questions or captions that are joined to a store."""
