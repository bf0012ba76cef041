"""From datasets to a head's batches."""
