"""Pools, backbones, heads and users' classes."""
