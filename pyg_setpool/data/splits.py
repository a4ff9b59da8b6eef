"""Folds that come with the data, such as those of Errica et al. (ICLR 2020)."""

import os

from pyg_setpool.data.graphs import Fold, Graphs


def read_splits(path: str | os.PathLike[str], graphs: Graphs) -> list[Fold]:
    """The folds of a JSON file, checked for range and overlap. No part of a fold is empty.

    `path` is the file, or a folder that holds `NAME_splits.json` for the dataset's name.
    """
    raise NotImplementedError
