"""From a path to images."""

import zipfile
from pathlib import Path

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.images.dataset import Images
from pyg_setpool.data.images.decode import FULL, SUFFIXES
from pyg_setpool.data.images.levels import choose_levels
from pyg_setpool.data.io.extras import require
from pyg_setpool.data.layout import list_examples, open_tree

_MATERIALS, _TEXTURES = (".mtl", ".gltf", ".fbx", ".dae"), 16  # files, and the images of each


def count_images(path: Path) -> int:
    """How many files of `path` are for `read_images`, going by their names."""
    if path.is_file() and path.suffix.lower() != ".txt" and not zipfile.is_zipfile(path):
        return int(path.suffix.lower() in SUFFIXES)
    tree = open_tree(path, (*SUFFIXES, *_MATERIALS))
    materials = len(tree.having(*_MATERIALS))  # one is a stray
    return max(0, len(tree.having(*SUFFIXES)) - _TEXTURES * materials * (materials > 1))


def read_images(source: Source) -> Images:
    """List a folder or zip. Only images of over 8 bits are decoded now, for their scale."""
    require("PIL.Image", "vision", "Reading images")
    listing = list_examples(source, SUFFIXES, "images", lambda tree: tree.having(*SUFFIXES))
    tree, names = listing.tree, tuple(map(str, listing.files))
    levels = source.like["levels"] if source.like else choose_levels(tree, listing.files)
    if levels != FULL:
        scale = f"{levels[0]} is black and {levels[1]} white"
        source.notify(f"{tree.title}: in images of over 8 bits, {scale}.")
    return Images(name=tree.title, names=names, reading={"levels": levels}, **listing._asdict())
