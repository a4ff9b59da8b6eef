"""Describes files in messages."""

from collections import defaultdict
from collections.abc import Iterable

from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers import FORMATS

# Well-known formats. A message names them, unless `FORMATS` has a reader.
_KNOWN = {
    "3MF": ".3mf",
    "7-Zip": ".7z",
    "ARFF": ".arff",
    "AVIF": ".avif",
    "Aperio SVS": ".svs",
    "COLLADA": ".dae",
    "DICOM": ".dcm",
    "E57": ".e57",
    "Excel 97": ".xls",
    "FBX": ".fbx",
    "GEXF": ".gexf",
    "Graphviz": ".dot .gv",
    "HEIF": ".heic .heif",
    "Hamamatsu NDPI": ".ndpi",
    "JPEG 2000": ".jp2",
    "LAS": ".las .laz",
    "MATLAB": ".mat",
    "MOL or SDF": ".mol .mol2 .sdf",
    "NIfTI": ".nii .nii.gz",
    "OpenEXR": ".exr",
    "PCD": ".pcd",
    "PDB": ".pdb",
    "Pajek": ".net",
    "Parquet": ".parquet",
    "RAR": ".rar",
    "SMI": ".smi",
    "STEP": ".step .stp",
    "VTK": ".vtk .vtp",
    "pickle": ".pickle .pkl .gpickle",
    "tar": ".tar .tar.gz .tgz .tar.xz .tar.bz2",
}
_NAMES = {ending: name for name, endings in _KNOWN.items() for ending in endings.split()}


def unread_format(file_name: str) -> str | None:
    """Returns the name of the file's format, if it is well known and has no reader."""
    parts = file_name.lower().split(".")
    endings = f".{parts[-1]}", "." + ".".join(parts[-2:])
    return next((_NAMES[end] for end in endings if end in _NAMES and end not in FORMATS), None)


def describe_files(files: Iterable[File]) -> str:
    """Lists a few files of one suffix by name, and many by their number and the first."""
    groups = defaultdict(list)
    for file in sorted(files, key=lambda file: file.path.parts):
        groups[file.suffix].append(file.path)
    parts = []
    for suffix, paths in groups.items():
        many = f"{len(paths)} {suffix or 'other'} files, from {paths[0]} on"
        known = unread_format(paths[0].name)
        remark = f" (in the {known} format, which is not read)" if known else ""
        parts.append((many if len(paths) > 6 else ", ".join(map(str, paths))) + remark)
    return "; ".join(parts)
