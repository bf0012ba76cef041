"""Training the Visual Genome network on detectron2."""
