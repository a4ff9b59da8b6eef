"""From a path to clouds."""

from pathlib import Path

from pyg_setpool.data.clouds.arrays import HDF5, read_hdf5, read_npz
from pyg_setpool.data.clouds.dataset import Clouds
from pyg_setpool.data.clouds.meshes import read_meshes
from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import Files


def holds_clouds(path: Path) -> bool:
    """Whether `path` is for `read_clouds`, going by file names."""
    if path.suffix.lower() in (".npz", *HDF5):
        return True
    return path.exists() and bool(Files(path, (".off", *HDF5)).names)


def read_clouds(source: Source) -> Clouds:
    """Read an `.npz` file, or a folder or zip of OFF meshes or of ModelNet40's HDF5 files."""
    path = source.locate() or Path(source.dataset)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.suffix.lower() in HDF5 and path.is_file():  # one of several: they belong together
        path = path.parent
    tree = Files(path, (".off", ".txt", *HDF5))
    if meshes := tree.having(".off"):
        return read_meshes(tree, meshes, source.cache)
    if arrays := tree.having(*HDF5):
        return read_hdf5(tree, arrays)
    raise DataError(
        f"{path} holds no point clouds. Pass an .npz file, or a folder or zip of "
        "CLASS/train/*.off and CLASS/test/*.off, or of ply_data_train*.h5 and ply_data_test*.h5."
    )
