"""Self-contained HTML pages of stores, datasets, runs and answers."""
