"""Captioners, their search, their training and their scores."""
