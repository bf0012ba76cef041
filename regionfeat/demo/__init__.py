"""`regionfeat demo`."""
