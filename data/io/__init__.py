"""Files, Parquet tables, progress and prefetching."""
