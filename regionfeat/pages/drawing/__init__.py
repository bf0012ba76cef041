"""The geometry of each figure on a page."""
