"""A dataset of bags, whose instances are read as they are needed, and the choice of features."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pyg_setpool.data import columns
from pyg_setpool.data.datasets.base import Dataset, FeatureSchema, hash_rows, large_offsets
from pyg_setpool.data.errors import DataError, quote, quote_all, reading
from pyg_setpool.data.io.files import File
from pyg_setpool.data.manifest import Manifest, find_name, select_names
from pyg_setpool.data.readers import read_example
from pyg_setpool.data.readers.arrays import FEATURE_KEYS
from pyg_setpool.data.readers.cells import FLOAT32_MAX
from pyg_setpool.data.readers.pyg import to_numpy
from pyg_setpool.data.readers.raw import InstanceRows, Instances, NamedArray
from pyg_setpool.data.source import Source

_BLOCK = 4096  # instances that are checked at a time
_FEW_ROWS = 50
_KEPT_BYTES = 2**29  # of small bags that stay in memory, since opening their files is slow


@dataclass(frozen=True)
class Bag:
    """A file or an array of features, which is converted block by block."""

    source: File | NamedArray
    offsets: Sequence[float] = ()  # subtracted before the values are rounded to float32
    kept: np.ndarray | None = field(default=None, compare=False)  # the features of a small file

    def __str__(self) -> str:
        return str(self.source)

    def blocks(self, size: int) -> Iterator[np.ndarray]:
        """Yields new float32 arrays `[instances, features]`, of `size` instances or the rest."""
        start = 0
        while len(block := self.read(start, start + size)):
            yield (block - self.offsets if self.offsets else block).astype(np.float32)
            if len(block) < size:
                return
            start += size

    def read(self, start: int, end: int) -> np.ndarray:
        """Returns these instances, in their own type."""
        if self.kept is not None:
            return self.kept[start:end]
        arrays = self._arrays()
        x: Any = next((arrays[key] for key in FEATURE_KEYS if key in arrays), None)
        shape = list(getattr(x, "shape", ()))
        batched = len(shape) == 3 and shape[0] == 1
        if not (len(shape) == 2 or batched) or not shape[-1]:
            if x is None:
                raise DataError(f"{self} has {quote_all(arrays)}. Name its array 'features'.")
            raise DataError(
                f"{self} has the shape {shape}, not [instances, features]. "
                "For one feature, use x[:, None], and for one instance x[None]."
            )
        with reading(self):
            part = to_numpy(x[0, start:end] if batched else x[start:end])
            return part if part.dtype.kind in "fiub" else part.astype(np.float64)

    def coords(self) -> np.ndarray | None:
        """Returns `[instances, axes]`, if the bag has coordinates."""
        if (stored := self._arrays().get("coords")) is None:
            return None
        coords = np.asarray(stored[:]).copy()
        return coords[0] if coords.ndim == 3 and len(coords) == 1 else coords

    def _arrays(self) -> Mapping[str, Any]:
        """Opens a file anew each time, or all that was ever mapped would stay in memory."""
        if isinstance(self.source, File):
            return read_example(self.source)
        return {"features": self.source.features, "coords": self.source.coords}


@dataclass(frozen=True, eq=False, kw_only=True)
class Bags(Dataset):
    bags: Sequence[Bag]
    sizes: np.ndarray  # [bags]
    sums: np.ndarray  # [bags, 2, features], of the values and of their squares
    hashes: list[int]  # of each bag, whatever the order of its instances
    content_hash: str  # of all values

    @property
    def width(self) -> int:
        return self.sums.shape[2]

    def scaling(self, ids: np.ndarray) -> list[list[float]]:
        """Returns each feature's mean and deviation in these bags. Constants are only shifted."""
        mean, square = self.sums[ids].sum(axis=0) / self.sizes[ids].sum()
        variance = square - mean**2
        return [mean.tolist(), np.sqrt(np.where(variance > 1e-13 * square, variance, 1)).tolist()]

    def content_keys(self) -> Iterable[Hashable]:
        return self.hashes

    def digest(self) -> str:
        text = ascii((self.content_hash, self.task, self.classes, self.names, self.sizes.tolist()))
        arrays = self.y, *(self.split or ())
        return hashlib.sha256(text.encode() + b"|".join(a.tobytes() for a in arrays)).hexdigest()


@dataclass(frozen=True)
class BagSchema(FeatureSchema):
    width: int
    columns: list[str] | None = None  # of a table. None takes the features in their order
    offsets: Sequence[float] = ()
    table_per_bag: bool = False  # then a table of new data needs no column of bags

    @staticmethod
    def read(sources: list[Any], cache: Path) -> list[Any]:
        return sources  # arrays are read block by block, and tables have been read

    @classmethod
    def fit(cls, raw: list[Any], manifest: Manifest, source: Source) -> "BagSchema":
        if not isinstance(raw[0], InstanceRows):
            if source.attributes:
                raise DataError("The features in arrays have no names. Leave out --attributes.")
            names, sample = None, Bag(raw[0]).read(0, _BLOCK)
        else:
            tables = list(dict.fromkeys(bag.table for bag in raw))
            names = _choose_columns(tables, manifest, source)
            sample = tables[0].values[:_BLOCK, _positions(tables[0], names)]
            if not tables[0].has_header and names == _numeric_columns(tables[0]):
                names = None
        if offsets := large_offsets(sample):
            source.notify(f"{manifest.name}: some features are far from 0, so they are centred.")
        table_per_bag = isinstance(raw[0], InstanceRows) and all(bag.bag == 0 for bag in raw)
        return cls(sample.shape[1], names, offsets, table_per_bag)

    def transform(self, raw: list[Any], source: Source, **fields: Any) -> Bags:
        if not isinstance(raw[0], InstanceRows):
            bags = list(_keep_small(Bag(one, self.offsets) for one in raw))
        else:
            tables = {table: list(self._split(table)) for table in {bag.table for bag in raw}}
            bags = [tables[table][number] for table, number in raw]
            if totals := sorted(f"{one.file}, line {n}" for one in tables for n in one.totals):
                left_out = f"{len(totals)} row(s) of totals or means (first: {totals[0]})"
                source.notify(f"{fields['name']}: left out {left_out}.")
        expected = f"{bags[0]} has" if fields.get("labelled", True) else "the model was trained on"
        sha, sizes, sums, hashes = hashlib.sha256(), [], [], []
        for bag in bags:
            self._check_width(bag, bag.read(0, 1).shape[1], expected)
            size, total, row_hash = 0, np.zeros((2, self.width)), 0
            for x in bag.blocks(_BLOCK):
                if not (finite := np.isfinite(x).all(axis=1)).all():
                    cause = f"instance {size + finite.argmin()} has NaN or infinity"
                    raise DataError(f"{bag}: {cause}. Correct or remove it.")
                x = np.ascontiguousarray(x)
                sha.update(x.data)
                wide = x.astype(np.float64)
                total += np.stack([wide.sum(axis=0), np.einsum("nc,nc->c", wide, wide)])
                size, row_hash = size + len(x), (row_hash + hash_rows(x)) % 2**64
            if size == 0:
                raise DataError(f"{bag} has no instances. Remove it, and its label.")
            sizes.append(size)
            sums.append(total)
            hashes.append(row_hash)
        fields |= {"sizes": np.array(sizes), "sums": np.stack(sums), "hashes": hashes}
        return Bags(bags=bags, content_hash=sha.hexdigest(), **fields)

    def _split(self, table: Instances) -> Iterator[Bag]:
        """Yields the bags of a table, with the schema's features."""
        names = self.columns
        if names is None or not (table.has_header or names[0].startswith("column ")):
            names = _numeric_columns(table)
            self._check_width(table.file, len(names), "the model was trained on")
        values = table.values[:, _positions(table, names)]
        if not (valid := np.abs(values) <= FLOAT32_MAX).all():
            row, column = np.argwhere(~valid)[0]
            raise DataError(
                f"{table.locate(row)}: {quote(names[column])} is not a finite "
                "number. Correct it, or name the features with --attributes."
            )
        x = (values - self.offsets if self.offsets else values).astype(np.float32, order="C")
        axes = _positions(table, columns.coordinates(table.columns))
        for start, end in zip(table.ptr[:-1], table.ptr[1:], strict=True):
            coords = table.values[start:end, axes] if axes else None
            yield Bag(NamedArray(table.locate(start), x[start:end], coords))

    def _check_width(self, location: object, width: int, expected: str) -> None:
        if width != self.width:
            raise DataError(
                f"{location} has {width} features, but {expected} {self.width}. "
                "Extract them all in the same way."
            )


def _keep_small(bags: Iterable[Bag]) -> Iterator[Bag]:
    """Reads files of less than a block into memory, until the next would exceed `_KEPT_BYTES`."""
    room = _KEPT_BYTES
    for bag in bags:
        if room > 0 and isinstance(bag.source, File) and len(x := bag.read(0, _BLOCK)) < _BLOCK:
            room -= x.nbytes
            if room >= 0:
                x = x.copy()  # which lets go of the mapped file
                x.flags.writeable = False
                bag = replace(bag, kept=x)
        yield bag


def _choose_columns(tables: list[Instances], manifest: Manifest, source: Source) -> list[str]:
    name, offered = manifest.name, [key for key in tables[0].columns if key not in manifest.targets]
    if source.attributes:
        chosen = select_names(offered, source.attributes, name, "--attributes")
    else:
        reserved = {*manifest.targets, find_name(str(source.groups), offered)}
        numeric = [key for key in _numeric_columns(tables[0]) if key not in reserved]
        numeric = [key for key in numeric if not _counts_rows(tables[0], key)]
        per_bag = _per_bag_columns(tables, numeric)
        if numeric == per_bag or any(map(columns.is_height, numeric)):  # sets of points
            axes = [key for key in columns.coordinates(tables[0].columns) if key not in reserved]
            numeric = [key for key in offered if key in numeric or key in axes]
            per_bag = _per_bag_columns(tables, numeric)
        chosen = [key for key in numeric if key not in per_bag]
        if per_bag:
            source.notify(
                f"{name}: left out {quote_all(per_bag)}: constant within every bag, so perhaps an "
                "outcome. To use such a column, name the features with --attributes."
            )
    if not chosen:
        raise DataError(
            f"{tables[0].file} has no columns of features. Name them with --attributes. If it "
            "holds the labels of .h5, .pt or .npy files, put it in their folder."
        )
    others = [key for key in offered if key not in chosen]
    source.notify(
        f"{name}: {len(chosen)} features (first: {quote(chosen[0])})."
        + (f" Not features: {quote_all(others)}." if others else "")
    )
    return chosen


def _numeric_columns(table: Instances) -> list[str]:
    """Returns the columns with any number, except for ids, labels, groups and coordinates."""
    coordinates = columns.coordinates(table.columns)
    return [
        name
        for name, numeric in zip(table.columns, np.isfinite(table.values).any(axis=0), strict=True)
        if numeric and name not in coordinates and columns.is_feature(name)
    ]


def _counts_rows(table: Instances, name: str) -> bool:
    """Whether a column numbers the rows across bags, which gives away labels that are sorted."""
    if len(table.ptr) <= 2 or len(table.values) < _FEW_ROWS:
        return False
    values = table.values[:, table.columns.index(name)]
    return bool(
        np.ptp(values) == len(values) - 1 and (np.diff(values[table.lines.argsort()]) == 1).all()
    )


def _per_bag_columns(tables: list[Instances], names: list[str]) -> list[str]:
    """Returns the columns that vary between bags, but never within one."""
    if all(len(table.values) == len(table.ptr) - 1 for table in tables):
        return []  # every bag has one instance
    lows, highs = [], []
    for table in tables:
        values = np.nan_to_num(table.values[:, _positions(table, names)], copy=False, nan=np.inf)
        lows.append(np.minimum.reduceat(values, table.ptr[:-1]))
        highs.append(np.maximum.reduceat(values, table.ptr[:-1]))
    low, high = np.concatenate(lows), np.concatenate(highs)
    return np.array(names)[(low == high).all(axis=0) & (low != low[0]).any(axis=0)].tolist()


def _positions(table: Instances, names: list[str]) -> list[int]:
    index = {name: n for n, name in enumerate(table.columns)}
    found = [name if name in index else find_name(name, index) for name in names]
    if lacking := [name for name, match in zip(names, found, strict=True) if match is None]:
        raise DataError(
            f"{table.file} lacks {quote_all(lacking)} of the {len(names)} features. "
            "Give it the same columns as the training data."
        )
    return [index[name] for name in found if name is not None]
