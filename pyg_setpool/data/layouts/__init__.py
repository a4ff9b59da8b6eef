"""A layout is a rule that makes a manifest from a listing of files, or returns None."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io import download as downloads
from pyg_setpool.data.layouts import arrays, cloud_sets, data_tables, graph_sets, manifests
from pyg_setpool.data.layouts.class_folders import class_folders
from pyg_setpool.data.layouts.label_tables import label_table, unmatched_table
from pyg_setpool.data.layouts.listing import MEDIA, Listing, describe_files
from pyg_setpool.data.manifest import EXAMPLE, Manifest
from pyg_setpool.data.readers import ogb
from pyg_setpool.data.schema import Schema
from pyg_setpool.data.source import Source

# The first that applies makes the manifest.
LAYOUTS: tuple[Callable[[Listing], Manifest | None], ...] = (
    manifests.manifest_file,
    data_tables.chosen_data_table,
    cloud_sets.npz_file,
    graph_sets.tu_files,
    graph_sets.ogb_files,
    cloud_sets.hdf5_files,
    manifests.single_file,
    partial(label_table, kinds=("graphs", "bags")),
    class_folders,
    partial(label_table, kinds=MEDIA),
    unmatched_table,
    data_tables.data_table,
)
BUILT_IN: dict[str, Callable[[], Manifest]] = {"digits": graph_sets.digits}


class UnknownLayoutError(DataError):
    """No layout applies to a path."""


def find(source: Source, schema: Schema | None = None, download: bool = True) -> Manifest | None:
    """Returns the manifest of `source.dataset`, which is a name, a path or Python objects.

    Args:
        source: The dataset.
        schema: That of the training run, if this is new data, which needs no labels.
        download: Whether to download a name that is not found, or to return None.
    """
    if not isinstance(source.dataset, str | os.PathLike):
        return _from_objects(source, labelled=schema is None)
    if source.labels is not None:
        raise DataError("Labels can only be passed for a dataset in memory. Put them in a table.")
    name = os.fspath(source.dataset)
    may_be_graphs = source.kind in (None, "graphs")
    if name.lower() in BUILT_IN and may_be_graphs and not os.path.isfile(name):
        return BUILT_IN[name.lower()]()

    is_name = may_be_graphs and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", name)
    url, stems = downloads.tu_url(name), [name]
    if is_name and name.lower().startswith(("ogbg-", "ogbg_")):
        record = ogb.describe(name)
        url, stems = record["url"], [record["name"].replace("-", "_"), record["name"]]
    path, root = Path(name).expanduser(), source.root.expanduser()
    paths = [path, *(root / f"{stem}{end}" for end in ("", ".zip", ".npz") for stem in stems)]
    errors = []
    for candidate in filter(os.path.exists, paths if name else []):
        listing = Listing(candidate, source, schema)
        try:
            return _apply_layouts(listing)
        except UnknownLayoutError as error:
            # PyG leaves an empty folder after a failed download, or one with `processed` alone.
            is_leftover = all("processed" in file.path.parts for file in listing.folder.files)
            if candidate == path or not is_leftover:
                errors.append(error)
    if errors:
        raise errors[0]
    if not is_name:
        names = "digits, a TU name such as ENZYMES, an OGB name such as ogbg-molbace, or "
        raise DataError(
            f"{name or repr(name)} does not exist, here or in {root}. "
            f"Pass {names if may_be_graphs else ''}the path of the {source.kind or 'dataset'}."
        )
    if not download:
        return None
    source.notify(f"Downloading {name} to {root}")
    quiet, target = replace(source, notify=lambda line: None), root / f"{stems[0]}.zip"
    downloads.download(url, target, lambda file: _apply_layouts(Listing(file, quiet, schema)))
    return _apply_layouts(Listing(target, source, schema))


def _from_objects(source: Source, labelled: bool) -> Manifest:
    dataset = list(source.dataset) if isinstance(source.dataset, Iterator) else source.dataset
    is_sets = arrays.holds_sets(dataset)
    manifest = (arrays.set_arrays if is_sets else graph_sets.graph_objects)(dataset)
    if source.kind not in (None, manifest.kind):
        raise DataError(f"Expected {source.kind}, but these objects are {manifest.kind}.")
    if source.labels is not None:
        arrays.add_labels(manifest, source.labels)
    elif labelled and is_sets and manifest.columns.columns.empty:
        raise DataError("The sets have no labels. Pass one per set as `labels`.")
    return manifest


def _apply_layouts(listing: Listing) -> Manifest:
    for layout in LAYOUTS:
        if (manifest := layout(listing)) is not None:
            return manifest
    what = f"a dataset of {listing.source.kind}" if listing.source.kind else "a dataset"
    found = describe_files([listing.chosen] if listing.chosen else listing.folder.files)
    raise UnknownLayoutError(
        f"{listing.path} is not {what} in a known layout. It has {found or 'no files'}. "
        "Pass a folder with TU or OGB files, class folders, or examples and a labels.csv, or pass "
        f"one table of SMILES or instances. Or list the examples in a manifest.csv:\n{EXAMPLE}"
    )
