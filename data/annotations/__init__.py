"""Readers that turn data sets' own files into questions. One module per data set."""
