"""Expressive set pooling for PyTorch Geometric."""

__version__ = "0.1.0"
