"""Class folders of meshes, as ModelNet (Wu et al., 2015)."""

import zlib
from pathlib import Path, PurePosixPath

import numpy as np

from pyg_setpool.data.class_folders import list_class_folders
from pyg_setpool.data.clouds.dataset import Clouds
from pyg_setpool.data.clouds.off import read_off
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.cache import cached
from pyg_setpool.data.io.files import Files

_POINTS, _SEED = 2048, 0


def read_meshes(tree: Files, meshes: list[PurePosixPath], cache: Path) -> Clouds:
    files, y, classes, split = list_class_folders(tree, meshes, "OFF meshes")
    names = tuple(file.stem for file in files)
    key = ascii(("meshes", _POINTS, _SEED, names, tree.digest(files)))
    points = cached(cache, key, len(files), lambda: (_cloud(tree, file)[None] for file in files))
    return Clouds(name=tree.title, points=points, y=y, classes=classes, split=split, names=names)


def _cloud(tree: Files, file: PurePosixPath) -> np.ndarray:
    """Points in the unit ball, which depend on the mesh and its file's name, not on other files."""
    content = tree.read(file)
    rng = np.random.default_rng([_SEED, zlib.crc32(ascii(file.stem).encode())])
    try:
        points = sample_surface(read_off(content), _POINTS, rng)
    except ValueError as error:
        raise DataError(
            f"Cannot read the mesh {tree.locate(file)} ({error}). Replace or remove it."
        ) from error
    points -= points.mean(axis=0)
    return points / (np.linalg.norm(points, axis=1).max() or 1)


def sample_surface(triangles: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` points, spread evenly over the area of `triangles` `[T, 3 corners, 3]`."""
    if not np.abs(triangles).max() < 1e38:
        raise ValueError("a coordinate is not a finite 32-bit number")
    sides = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
    if not areas.sum() > 0:
        raise ValueError("it has no area, so no surface to sample")
    chosen = rng.choice(len(areas), count, p=areas / areas.sum())
    return np.einsum("pc,pcd->pd", rng.dirichlet(np.ones(3), count), triangles[chosen])
