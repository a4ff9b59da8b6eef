"""From a path to images."""

import zipfile
from pathlib import Path

from pyg_setpool.data.class_folders import list_class_folders
from pyg_setpool.data.dataset import Source
from pyg_setpool.data.images.dataset import Images
from pyg_setpool.data.images.decode import SUFFIXES
from pyg_setpool.data.images.lists import read_lists
from pyg_setpool.data.io.files import Files


def holds_images(path: Path) -> bool:
    """Whether `path` is for `read_images`, going by file names. Ask the other readers first."""
    root = _root(path)
    return (root.is_dir() or zipfile.is_zipfile(root)) and bool(Files(root, SUFFIXES).names)


def read_images(source: Source) -> Images:
    """List a folder or zip by its list files, or else by its class folders. Nothing is decoded."""
    tree = Files(_root(source.locate() or Path(source.dataset)), (*SUFFIXES, ".txt"))
    images = tree.having(*SUFFIXES)
    listing = read_lists(tree, images) or list_class_folders(tree, images, "images")
    names = tuple(map(str, listing.files))
    return Images(name=tree.title, tree=tree, names=names, **listing._asdict())


def _root(path: Path) -> Path:
    """A list file stands for its folder."""
    return path.parent if path.suffix.lower() == ".txt" and path.is_file() else path
