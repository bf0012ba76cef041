"""The Beam jobs, and the extractor that they share with Python callers."""
