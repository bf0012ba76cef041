"""Defaults that `--help` shows, and so that must be known without loading anything."""

SHARD_SIZE = 1000  # images
COMPARED_IMAGES = 5000
