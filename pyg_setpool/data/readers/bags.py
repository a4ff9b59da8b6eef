"""The features of one bag, as CLAM and its successors write them (Lu et al., 2021).

Each reader returns arrays by name. They are mapped from the file, unless that is in a zip, and no
code is ever unpickled.
"""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyg_setpool.data.errors import reading
from pyg_setpool.data.io.extras import require
from pyg_setpool.data.io.files import File

FEATURE_KEYS = ("features", "feats")


def read_hdf5(file: File) -> Mapping[str, Any]:
    h5py = require("h5py", "vision", "Reading HDF5 files")
    with reading(file):
        return dict(h5py.File(file.open(), "r"))  # which closes with the last of its arrays


def read_npy(file: File) -> Mapping[str, Any]:
    stream = file.open()
    with reading(file):
        return {"features": np.load(stream, mmap_mode="r" if isinstance(stream, Path) else None)}


def read_pt(file: File) -> Mapping[str, Any]:
    stream = file.open()
    with reading(file):
        mapped = isinstance(stream, Path) and zipfile.is_zipfile(
            stream
        )  # unlike torch's old format
        saved = torch.load(stream, map_location="cpu", weights_only=True, mmap=mapped)
    return saved if isinstance(saved, dict) else {"features": saved}
