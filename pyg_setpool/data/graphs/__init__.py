"""Graph datasets."""
