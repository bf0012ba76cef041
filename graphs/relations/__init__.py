"""Learned relations: a light head that names the predicate between two regions, or says that there is none."""
