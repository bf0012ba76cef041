"""Readers that turn data sets' own files into questions or captions. One module per data set."""
