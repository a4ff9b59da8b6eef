"""Readers for the benchmark's datasets. Internal: the command line is the public surface."""
