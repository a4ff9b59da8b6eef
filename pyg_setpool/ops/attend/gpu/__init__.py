"""The attend primitive on CUDA, in Triton. Start at ``launch.py``."""
