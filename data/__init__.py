"""Record types, stores, datasets and annotation readers. Nothing here loads torch."""
