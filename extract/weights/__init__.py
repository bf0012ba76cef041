"""Finding, downloading and loading a detector's checkpoint."""
