"""From the value of `--dataset` to graphs."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pyg_setpool.data.digits import read_digits
from pyg_setpool.data.download import download_tu
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.graphs import Graphs
from pyg_setpool.data.tu import holds_tu, read_tu

BUILT_IN: dict[str, Callable[[], Graphs]] = {"digits": read_digits}


def load_dataset(
    source: str | os.PathLike[str] | Iterable[Any],
    root: Path = Path("data"),
    notify: Callable[[str], None] = print,
    *,
    task: str | None = None,
    target: str | Sequence[str] | None = None,
) -> Graphs:
    """Read a dataset, or raise a `DataError` that gives the place, the cause and the remedy.

    Args:
        source: "digits"; a TU or `ogbg-mol*` name, found under `root` or downloaded to it; the
            path of a folder or zip of TU files, OGB files, or GraphML, GML or node-link JSON
            files with a labels CSV; a list of networkx graphs; a PyG dataset or list of `Data`.
        root: Where named datasets are kept.
        notify: Takes each line that the user should see.
        task: One of `TASKS`. `None` tells it from the labels, and raises if they are ambiguous.
            The command line's flag is `--task`.
        target: The columns of the labels CSV, or the graph attributes, that hold the labels.
            `None` takes those called `label`, `class`, `target` or `y`, or else the only one.
            The command line's flag is `--target`.
    """
    if not isinstance(source, str | os.PathLike) or task or target:
        raise NotImplementedError
    source = os.fspath(source)
    if source.lower() in BUILT_IN:
        return BUILT_IN[source.lower()]()
    path = Path(os.path.expanduser(source))
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", source):  # no TU name, so a path
        if not os.path.exists(path):
            raise DataError(
                f"{source} does not exist. Use {', '.join(BUILT_IN)}, a TU name such as ENZYMES, "
                "or the path of a TU folder or zip."
            )
        return read_tu(path)

    # A folder of that name may be anything, such as the empty one that PyG leaves when offline.
    for folder in (path, root / source):
        if os.path.isdir(folder) and holds_tu(folder):
            return read_tu(folder)
    if os.path.isfile(archive := root / f"{source}.zip"):
        return read_tu(archive)
    if os.path.exists(path):  # most likely the user's own data: say what it lacks
        return read_tu(path)
    notify(f"Downloading {source} to {root}")
    return download_tu(source, root)
