"""Stores folds, and turns them into rows, tables, plots and reports."""
