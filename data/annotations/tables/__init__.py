"""The one record reader: rows from CSV, TSV, JSON, JSON Lines, Parquet or a workbook, however they were saved."""
