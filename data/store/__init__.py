"""Stores: each image's regions and scene graph, in sealed shards."""
