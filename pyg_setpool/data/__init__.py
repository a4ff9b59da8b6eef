"""Reads datasets for the command line. Data flows one way:

path or Python objects -> manifest (`layouts/`) -> raw examples (`readers/`) -> `Schema` -> dataset

`load.py` has these steps. Labels, splits and groups come from the manifest's columns alone.
"""
