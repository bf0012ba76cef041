"""Timings. Run each as `python -m benchmarks.NAME` from the top of the repository, with nothing else running."""
