"""Folders and zips, their limits, caches, downloads, atomic writes and optional imports."""
