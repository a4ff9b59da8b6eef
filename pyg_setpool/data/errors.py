class DataError(ValueError):
    """A dataset cannot be used. The message gives the place, the cause and the remedy."""
