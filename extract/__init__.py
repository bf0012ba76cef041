"""Image to regions: decoding, the detectors and region selection."""
