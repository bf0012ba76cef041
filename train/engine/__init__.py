"""The one training loop, which knows no model."""
