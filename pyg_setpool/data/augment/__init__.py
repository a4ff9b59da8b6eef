"""Random augmentations and corruptions of batches, drawn from a CPU generator."""
