"""Graph datasets as a `Problem`."""
