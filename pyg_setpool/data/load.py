"""From a source to a dataset, for training or for prediction."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from pyg_setpool.data import columns, layouts, splits
from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.groups import assign_groups
from pyg_setpool.data.labels import choose_targets, label_columns, read_labels
from pyg_setpool.data.manifest import Manifest
from pyg_setpool.data.schema import FEATURE_SCHEMAS, Schema
from pyg_setpool.data.source import Source


def find_manifest(source: Source) -> Manifest | None:
    """Returns the manifest of labelled data, or None for a name that must be downloaded first."""
    with _explain_memory_error(source):
        return layouts.find(source, download=False)


def load(source: Source) -> Any:
    """Reads labelled data, and fits a `Schema` to it. Returns the `Dataset` of its kind."""
    with _explain_memory_error(source):
        manifest = _manifest(source)
        choose_targets(manifest, source)
        _drop_unusable(manifest, source)
        labels, y = read_labels(manifest, source.task)
        splits.assign_split(manifest, source)
        folds = splits.own_folds(manifest, source)
        assign_groups(manifest, source)

        raw = _read(manifest, source)
        features = FEATURE_SCHEMAS[manifest.kind].fit(raw, manifest, source)
        return features.transform(
            raw,
            source,
            name=manifest.name,
            names=tuple(manifest.names),
            schema=Schema(manifest.name, manifest.kind, labels, features),
            y=y,
            split=splits.own_split(manifest),
            folds=folds,
            split_column=manifest.split_column,
            groups=manifest.table["group"].to_numpy() if "group" in manifest.table else None,
        )


def load_unlabelled(source: Source, schema: Schema) -> Any:
    """Reads new data as the training data was read. Unreadable examples keep their rows."""
    with _explain_memory_error(source):
        manifest = _manifest(replace(source, kind=schema.kind), schema)
        unreadable = manifest.table["source"].isna()
        _report_dropped(manifest, unreadable, "that could not be read", source)
        return schema.features.transform(
            _read(manifest, source),
            source,
            name=manifest.name,
            names=tuple(manifest.names),
            schema=schema,
            y=schema.labels.placeholder(len(manifest)),
            labelled=False,
            unreadable=tuple(np.flatnonzero(unreadable)),
        )


def _manifest(source: Source, schema: Schema | None = None) -> Manifest:
    if isinstance(source.dataset, Manifest):
        return replace(source.dataset, table=source.dataset.table.copy())
    manifest = layouts.find(source, schema)
    assert manifest is not None
    return manifest


def _read(manifest: Manifest, source: Source) -> Any:
    if manifest.raw is not None:
        return manifest.raw
    return FEATURE_SCHEMAS[manifest.kind].read(manifest.table["source"].tolist(), source.cache)


def _drop_unusable(manifest: Manifest, source: Source) -> None:
    dropped = manifest.table["source"].isna()
    _report_dropped(manifest, dropped, "whose SMILES RDKit rejects, or has a stray space", source)
    if manifest.skip_unlabelled:
        cells = label_columns(manifest)
        # With --task classification, NA may be a class.
        empty = cells == "" if source.task == "classification" else cells.apply(columns.is_missing)
        unlabelled = empty.all(axis=1) & ~dropped
        _report_dropped(manifest, unlabelled, "without a label", source)
        dropped |= unlabelled
    if dropped.all():
        raise DataError(f"{manifest.name} has no usable example. Check the file.")
    manifest.keep(~dropped)


def _report_dropped(manifest: Manifest, dropped: Any, reason: str, source: Source) -> None:
    if count := dropped.sum():
        rows = manifest.table[dropped].head(50)
        lines = rows["location"].str.rpartition(", ")[2]
        listed = [f"{quote(name)} ({line})" for name, line in zip(rows["name"], lines, strict=True)]
        more = " ..." if count > len(rows) else ""
        source.notify(f"{manifest.name}: left out {count} {reason}: {', '.join(listed)}{more}")


@contextmanager
def _explain_memory_error(source: Source) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        name = getattr(source.dataset, "name", source.dataset)
        raise DataError(
            f"Memory ran out while reading {name!s:.200}. Free some memory, or read a part of the "
            "data. Bags that are saved with one .npy, .pt or .h5 file each need not fit in memory."
        ) from error
