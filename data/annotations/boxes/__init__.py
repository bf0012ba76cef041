"""Boxes that people drew, with their names, attributes and relations, from the files that data sets come in."""
