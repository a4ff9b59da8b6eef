"""The sort primitive on CUDA, in Triton. A program sorts some channels of one set in registers."""
