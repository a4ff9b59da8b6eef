"""The implementation of ``pool_chunks``. Start with gradients.py, then passes.py."""
