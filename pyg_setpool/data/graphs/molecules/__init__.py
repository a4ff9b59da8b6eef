"""Molecules, as OGB's files or as SMILES, with OGB's features of atoms and bonds."""
