"""Pooling a set that arrives in chunks."""
