"""Graphs as networkx holds them, and folders of the files that it reads."""
