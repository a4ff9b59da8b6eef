"""The `pyg-setpool` command. Internal: its flags and result files are the public surface."""
