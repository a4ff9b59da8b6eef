"""Readers of the formats that earlier releases stored. Nothing else knows about those formats."""
