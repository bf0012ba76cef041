"""Regions, answers and captions for new photos, with no store."""
