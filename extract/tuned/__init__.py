"""The fast Faster R-CNN engine: screening, precision and kernels."""
