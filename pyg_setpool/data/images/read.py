"""From a path to images."""

from pathlib import Path

from pyg_setpool.data import folder, graph_files, molecules
from pyg_setpool.data.class_folders import list_class_folders
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.files import Files
from pyg_setpool.data.images.dataset import Images
from pyg_setpool.data.images.decode import SUFFIXES
from pyg_setpool.data.images.lists import read_lists
from pyg_setpool.data.tree import Tree
from pyg_setpool.data.tu import holds_tu


def holds_images(path: Path) -> bool:
    """Whether `path` is for `read_images`, going by file names. Ask about point clouds first.

    Graphs may come with their pictures, and images with a JSON file each.
    """
    if not path.exists():
        return False
    root = _root(path)
    try:
        files = Files(root, (".txt", *molecules.SUFFIXES, *folder.SUFFIXES), depth=4)
    except DataError:  # no zip, which the graphs' reader explains
        return False
    if holds_tu(files) or molecules.holds_molecules(files):
        return False
    graphs = sum(name.suffix.lower() in graph_files.SUFFIXES for name in files.names)
    least = 2 * graphs if folder.holds_labels(files) else graphs
    return len(Tree(root, SUFFIXES).names) >= max(1, least)


def read_images(path: Path) -> Images:
    """List a folder or zip by its list files, or else by its class folders. Nothing is decoded."""
    tree = Tree(_root(path), (*SUFFIXES, ".txt"))
    images = tree.having(*SUFFIXES)
    listing = read_lists(tree, images) or list_class_folders(tree, images, "images")
    return Images(tree.title, tree, *listing)


def _root(path: Path) -> Path:
    """A list file stands for its folder."""
    return path.parent if path.suffix.lower() == ".txt" and path.is_file() else path
