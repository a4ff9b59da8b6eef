"""Class folders of meshes, as ModelNet (Wu et al., 2015)."""

import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from pyg_setpool.data.class_folders import list_class_folders
from pyg_setpool.data.clouds.dataset import Clouds
from pyg_setpool.data.clouds.off import parse_off
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.cache import cached
from pyg_setpool.data.io.files import Files

_POINTS, _SEED = 2048, 0


def read_meshes(tree: Files, meshes: list[PurePosixPath], cache: Path) -> Clouds:
    """A mesh's points depend on its geometry and its file's name, not on other files."""
    files, y, classes, split = list_class_folders(tree, meshes, "OFF meshes")
    names = tuple(file.stem for file in files)

    def blocks() -> Iterator[np.ndarray]:
        for file in files:
            place = tree.locate(file)
            vertices, triangles = parse_off(place, tree.read(file))
            rng = np.random.default_rng([_SEED, zlib.crc32(ascii(file.stem).encode())])
            yield _normalise(sample_surface(place, vertices[triangles], _POINTS, rng))[None]

    key = ascii(("meshes", _POINTS, _SEED, names, tree.digest(files)))
    points = cached(cache, key, len(names), blocks)
    return Clouds(name=tree.title, points=points, y=y, classes=classes, split=split, names=names)


def sample_surface(
    place: str, triangles: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` points, spread evenly over the area of `triangles` `[T, 3 corners, 3]`."""
    sides = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
    if not areas.sum() > 0:
        raise DataError(f"{place} has no area, so no surface to sample. Replace or remove it.")
    chosen = rng.choice(len(areas), count, p=areas / areas.sum())
    return np.einsum("pc,pcd->pd", rng.dirichlet(np.ones(3), count), triangles[chosen])


def _normalise(points: np.ndarray) -> np.ndarray:
    """Centred on the mean and scaled into the unit ball."""
    points = points - points.mean(axis=0)
    return points / (np.linalg.norm(points, axis=1).max() or 1)
