"""Building blocks of the pools."""
