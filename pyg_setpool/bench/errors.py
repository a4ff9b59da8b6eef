class BenchError(ValueError):
    """A run cannot go on. The message gives the cause and the remedy."""
