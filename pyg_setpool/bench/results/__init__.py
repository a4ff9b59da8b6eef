"""Stored folds, and the rows, tables, plots and reports that are made of them."""
