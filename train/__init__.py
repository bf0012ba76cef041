"""Heads, batching, the training loop and scores. Nothing here loads Beam, spaCy or detectron2."""
