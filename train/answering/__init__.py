"""Training and using the heads that answer questions."""
