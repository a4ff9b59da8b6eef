"""A file for each shape, as ModelNet has (Wu et al., 2015): a mesh, or points."""

import io
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from pyg_setpool.data.clouds.dataset import Clouds
from pyg_setpool.data.clouds.off import read_off
from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.cache import cached
from pyg_setpool.data.io.files import Files
from pyg_setpool.data.layout import list_examples
from pyg_setpool.data.tabular.matrix import Matrix

_TEXT = (".xyz", ".pts", ".txt")
NO_LISTS = (".off", ".ply", ".obj", ".stl", ".glb", ".gltf", ".xyz", ".pts")
SUFFIXES = (*NO_LISTS, ".txt")
_POINTS, _SEED = 2048, 0
_POINT = re.compile(rb'(?m)^[ "]*[-+.\deE]+([ \t,;"]+[-+.\deE]+){2}')


def select(tree: Files) -> list[PurePosixPath]:
    """Text files count if there are no others, and if they are points in several folders."""
    if files := tree.having(*NO_LISTS):
        offs = {(file.parent.name, file.stem) for file in tree.having(".off")}  # not their copies
        return [
            f for f in files if f.suffix.lower() == ".off" or (f.parent.name, f.stem) not in offs
        ]
    if tree.has(".jpg", ".jpeg", ".png"):  # then text files are their boxes
        return []
    folders = defaultdict(list)
    for file in tree.having(".txt"):
        folders[file.parent].append(file)
    held = [
        own for own in folders.values() if any(_POINT.search(tree.read(f)[:999]) for f in own[:2])
    ]
    return [file for own in held for file in own] if len(held) > 1 else []


def read_shapes(source: Source) -> Clouds:
    def chosen(tree: Files) -> list[PurePosixPath]:
        return select(tree) or (tree.having(".txt") if source.like else [])

    suffixes = (*SUFFIXES, ".bin")
    tree, files, y, classes, split = list_examples(source, suffixes, "meshes or clouds", chosen)
    seen: dict[PurePosixPath, PurePosixPath] = {}
    for file in files:
        if (other := seen.setdefault(file.with_suffix(""), file)) != file and not source.like:
            source.doubt(f"{other} and {file} could be one shape or two.", f"*{other.suffix}")

    def blocks() -> Iterator[np.ndarray]:
        clouds = [_cloud(tree, file).astype(np.float32) for file in files]
        count = size or max(map(len, clouds))
        return (np.resize(cloud, (1, count, 3)) for cloud in clouds)  # short ones repeat

    stems, size = tuple(file.stem for file in files), source.like and source.like["size"]
    content = tree.digest([*files, *tree.having(".bin")])
    points = cached(
        source.cache, ascii(("shapes", _SEED, size, stems, content)), len(files), blocks
    )
    names = tuple(map(str, files)) if source.like else stems
    return Clouds(name=tree.title, points=points, y=y, classes=classes, split=split, names=names)


def _cloud(tree: Files, file: PurePosixPath) -> np.ndarray:
    """Points in the unit ball, which depend on the shape and its file's name alone."""
    rng = np.random.default_rng([_SEED, zlib.crc32(ascii(file.stem).encode())])
    try:
        shape = _load(tree, file)
        if not shape.size or not np.abs(shape).max() < 1e38:
            raise ValueError("it is empty, or a coordinate is not a finite 32-bit number")
        is_mesh = shape.ndim == 3
        points = (
            sample_surface(shape, _POINTS, rng) if is_mesh else rng.permutation(shape)[:_POINTS]
        )
    except DataError:
        raise
    except Exception as error:  # trimesh reports damage through many classes
        raise DataError(
            f"Cannot read the shape {tree.locate(file)} ({error}). Replace or remove it."
        ) from error
    points = points - points.mean(axis=0)
    return points / (np.linalg.norm(points, axis=1).max() or 1)


def _load(tree: Files, file: PurePosixPath) -> np.ndarray:
    """Triangles `[T, 3 corners, 3]`, or else points `[N, 3]`."""
    content, suffix, place = tree.read(file), file.suffix.lower(), tree.locate(file)
    if suffix == ".off":
        if kind := re.match(rb"\s*(\w*OFF\s+BINARY|\w*[4n]OFF)\b", content):
            name = "binary OFF" if b"BINARY" in kind[1] else "OFF of other than three dimensions"
            raise DataError(f"{place} is {name}, which is not read. Save it as text OFF or as PLY.")
        return read_off(content)
    if suffix in _TEXT:
        if re.match(rb"\s*\d+\s*\n.*\n\s*[A-Z][a-z]?\s", content):
            raise DataError(f"{place} is a molecule in chemistry's XYZ format, which is not read.")
        # It may open with its number of points, or with CloudCompare's heading.
        text = re.sub(rb"^(//.*\n)?(\d+[ \r]*\n)?", lambda m: b"\n" * m[0].count(b"\n"), content)
        points = Matrix(place, text).numbers(dtype=np.float64)  # map coordinates are large
        if points.shape[1] < 3:
            raise ValueError("its lines do not start with x, y and z")
        return points[:, :3]

    import trimesh  # slow to import

    buffers = [other for other in tree.having(".bin") if other.parent == file.parent]
    how: dict[str, Any] = {"process": False, "skip_materials": True}
    how["resolver"] = {other.name: tree.read(other) for other in buffers if suffix == ".gltf"}
    scene: Any = trimesh.load(io.BytesIO(content), suffix[1:], force="scene", **how)
    parts = scene.dump()
    meshes = [part.triangles for part in parts if len(getattr(part, "faces", ()))]
    return np.concatenate(meshes or [part.vertices for part in parts] or [np.empty((0, 3))])


def sample_surface(triangles: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` points, spread evenly over the area of `triangles` `[T, 3 corners, 3]`."""
    sides = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
    if not areas.sum() > 0:
        raise ValueError("it has no area, so no surface to sample")
    chosen = rng.choice(len(areas), count, p=areas / areas.sum())
    return np.einsum("pc,pcd->pd", rng.dirichlet(np.ones(3), count), triangles[chosen])
