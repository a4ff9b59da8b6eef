"""A dataset of point clouds, held as one array."""

import hashlib
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.data.datasets.base import Dataset, FeatureSchema, hash_rows
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.cache import cached
from pyg_setpool.data.io.files import File
from pyg_setpool.data.manifest import Manifest
from pyg_setpool.data.readers import read_example
from pyg_setpool.data.readers.cells import FLOAT32_MAX
from pyg_setpool.data.readers.raw import RawClouds
from pyg_setpool.data.source import Source

_POINTS, _SEED = 2048, 0  # of a sampled shape
_VERSION = 2  # of cached samples. Increase it when the same files would give other points
_FAR = 100  # radii from the origin, beyond which clouds are centred


@dataclass(frozen=True, eq=False, kw_only=True)
class Clouds(Dataset):
    points: np.ndarray  # [clouds, points, 3], float32
    up: int = 2  # the vertical axis
    keys: Sequence[Hashable] | None = None  # for `content_keys`, if the points were sampled

    def batch(self, ids: np.ndarray) -> Tensor:
        return torch.from_numpy(np.take(self.points, ids, axis=0))

    def content_keys(self) -> Iterable[Hashable]:
        return self.keys or map(hash_rows, self.points)

    def digest(self) -> str:
        sha = hashlib.sha256(repr((self.points.shape, self.up)).encode())
        sha.update(np.ascontiguousarray(self.points).data)
        sha.update(self.label_bytes())
        return sha.hexdigest()


@dataclass(frozen=True)
class CloudSchema(FeatureSchema):
    size: int  # the points per cloud, to which sampled shapes are cut or repeated
    up: int
    centre: bool = False  # whether each cloud is moved to the origin
    unit_ball: bool = False  # whether it is also scaled to a radius of 1, as sampled shapes are

    @staticmethod
    def read(sources: list[File], cache: Path) -> RawClouds:
        is_gltf = any(file.suffix == ".gltf" for file in sources)
        buffers = [f for f in sources[0].folder.files if f.suffix == ".bin"] if is_gltf else []
        hashes = [hashlib.sha256(file.read()).hexdigest() for file in [*sources, *buffers]]

        def blocks() -> Iterator[np.ndarray]:
            samples = list(map(_sample_shape, sources))
            size = max(len(points) for points, _ in samples)
            for points, shape_hash in samples:
                # The last row carries the shape's hash, so that the cache has it too.
                padding = np.full((size - len(points), 3), np.nan)
                yield np.concatenate([points, padding, shape_hash[None]])[None]

        key = ascii(("shapes", _VERSION, _SEED, [file.path.stem for file in sources], hashes))
        stored = cached(cache, key, len(sources), blocks)
        return RawClouds(stored[:, :-1], keys=[row.tobytes() for row in stored[:, -1]])

    @classmethod
    def fit(cls, raw: RawClouds, manifest: Manifest, source: Source) -> "CloudSchema":
        sample = raw.points[:: len(raw.points) // 100 + 1].astype(np.float64)
        radius = np.ptp(sample, axis=1).max(axis=1) / 2
        distance = np.abs(sample.mean(axis=1)).max(axis=1)
        if centre := bool(raw.keys is None and 0 < _FAR * np.median(radius) < np.median(distance)):
            source.notify(
                f"{manifest.name}: the clouds are far from the origin, so each is centred."
            )
        return cls(raw.points.shape[1], raw.up, centre, unit_ball=raw.keys is not None)

    def transform(self, raw: RawClouds, source: Source, **fields: Any) -> Clouds:
        points = raw.points
        if raw.keys is not None:  # short clouds repeat their points
            points = np.stack([np.resize(p[~np.isnan(p[:, 0])], (self.size, 3)) for p in points])
        elif self.unit_ball:
            points = into_unit_ball(torch.tensor(points)).numpy()
        if self.centre:  # in float64, since map coordinates have few digits left in float32
            points = points - points.mean(axis=1, keepdims=True, dtype=np.float64)
        points = rotate_up(points.astype(np.float32, copy=False), raw.up, self.up)
        return Clouds(points=points, up=self.up, keys=raw.keys, **fields)


def into_unit_ball(points: Tensor) -> Tensor:
    """Centres each cloud of `[B, P, 3]` and scales it to a radius of 1, in float64."""
    points = points - points.double().mean(dim=1, keepdim=True)
    radius = points.norm(dim=2, keepdim=True).amax(dim=1, keepdim=True)
    return points / radius.masked_fill(radius == 0, 1)


def rotate_up(points: np.ndarray, up: int, wanted: int) -> np.ndarray:
    """Moves the vertical between y and z, by a quarter turn about x."""
    signs = np.array([1, -1, 1] if up == 1 else [1, 1, -1], np.float32)
    return points if up == wanted else points[..., [0, 2, 1]] * signs


def sample_surface(triangles: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns `count` points, spread evenly over the area of `triangles` `[T, 3 corners, 3]`."""
    areas = _areas(triangles)
    chosen = rng.choice(len(areas), count, p=areas / areas.sum())
    return np.einsum("pc,pcd->pd", rng.dirichlet(np.ones(3), count), triangles[chosen])


def _areas(triangles: np.ndarray) -> np.ndarray:
    sides = triangles[:, 1:] - triangles[:, :1]
    return np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)


def _sample_shape(file: File) -> tuple[np.ndarray, np.ndarray]:
    """Returns points in the unit ball, which depend on the shape and the file's name alone, and
    a hash of the shape as three numbers that float32 holds exactly."""
    shape = read_example(file)
    if not shape.size or not np.abs(shape).max() <= FLOAT32_MAX:
        fault = "a coordinate that is not a finite 32-bit number" if shape.size else "no points"
        raise DataError(f"{file} has {fault}. Correct or remove it.")
    rng = np.random.default_rng([_SEED, zlib.crc32(ascii(file.path.stem).encode())])
    if shape.ndim == 2:
        points = rng.permutation(shape)[:_POINTS]
    elif _areas(shape).sum() > 0:
        points = sample_surface(shape, _POINTS, rng)
    else:
        raise DataError(f"{file} has no area, so no surface to sample. Replace or remove it.")
    points = points - points.mean(axis=0)
    corners = shape.reshape(-1, 3)
    code = hash_rows((corners - corners.min(axis=0)).astype(np.float32))
    shape_hash = np.array([(code >> shift) % 2**21 for shift in (0, 21, 42)])
    return (points / (np.linalg.norm(points, axis=1).max() or 1)).astype(np.float32), shape_hash
