"""Readers turn one source into raw values. They know nothing of options, or of a training run.

`FORMATS` lists the files that hold one example each.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers import arrays, images, networks, shapes


class Format(NamedTuple):
    """`read` returns, by `kind`:

    - graphs: a networkx graph.
    - bags: arrays by name, with "features" `[instances, width]` and perhaps "coords".
    - clouds: points `[N, 3]`, or triangles `[T, 3 corners, 3]`.
    - images: `[height, width, channels]`.
    """

    kind: str
    read: Callable[[File], Any]
    # For a suffix that other files have too: whether a file looks like an example.
    accepts: Callable[[File], bool] | None = None


def _has_features(file: File) -> bool:
    """CLAM's `patches` have coordinates alone, and PyG's `processed` files are pickles."""
    if file.path.parent.name == "processed" and file.suffix == ".pt":
        return False
    return bool(read_example(file).keys() & arrays.FEATURE_KEYS)


def _has_points(file: File) -> bool:
    return bool(re.search(rb'(?m)^[ "]*[-+.\deE]+([ \t,;"]+[-+.\deE]+){2}', file.read()[:999]))


_IMAGES = ".jpg .jpeg .jfif .png .tif .tiff .bmp .webp .gif .ppm .pgm"

FORMATS = {
    ".graphml": Format("graphs", networks.read_graphml),
    ".gml": Format("graphs", networks.read_gml),
    ".json": Format("graphs", networks.read_node_link, networks.is_node_link),
    ".h5": Format("bags", arrays.read_hdf5, _has_features),
    ".hdf5": Format("bags", arrays.read_hdf5, _has_features),
    ".pt": Format("bags", arrays.read_pt, _has_features),
    ".npy": Format("bags", arrays.read_npy),
    ".off": Format("clouds", shapes.read_off),
    ".ply": Format("clouds", shapes.read_mesh),
    ".obj": Format("clouds", shapes.read_mesh),
    ".stl": Format("clouds", shapes.read_mesh),
    ".glb": Format("clouds", shapes.read_mesh),
    ".gltf": Format("clouds", shapes.read_mesh),
    ".xyz": Format("clouds", shapes.read_points),
    ".pts": Format("clouds", shapes.read_points),
    ".txt": Format("clouds", shapes.read_points, _has_points),
    **dict.fromkeys(_IMAGES.split(), Format("images", images.read_image)),
}


def read_example(file: File) -> Any:
    return FORMATS[file.suffix].read(file)
