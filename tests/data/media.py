"""Small meshes and folders, written by the tests that read them."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

TETRAHEDRON = "OFF\n4 4 0\n0 0 0\n1 0 0\n0 2 0\n0 0 -3\n3 0 1 2\n3 0 1 3\n3 0 2 3\n3 1 2 3\n"


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def zipped(folder):
    return Path(shutil.make_archive(str(folder), "zip", folder.parent, folder.name))


def encode(pixels, format="PNG", mode=None, **options):
    image = pytest.importorskip("PIL.Image").fromarray(np.asarray(pixels))
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def grey(level, height=8, width=8):
    return encode(np.full((height, width), level, np.uint8))


def write_bag(path, x):
    """In the format that the suffix names. HDF5 gets coordinates too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    x = np.asarray(x, np.float32)
    if path.suffix == ".npy":
        np.save(path, x)
    elif path.suffix == ".pt":
        torch.save(torch.from_numpy(x), path)
    else:
        with pytest.importorskip("h5py").File(path, "w") as file:
            file["features"], file["coords"] = x, np.arange(len(x))[:, None] * [256, 512]
