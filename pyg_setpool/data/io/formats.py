"""Names for files, in messages."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

# Formats that datasets come in, and that no reader takes.
_UNREAD = {
    "3MF": ".3mf",
    "7-Zip": ".7z",
    "ARFF": ".arff",
    "AVIF": ".avif",
    "Aperio SVS": ".svs",
    "COLLADA": ".dae",
    "DICOM": ".dcm",
    "E57": ".e57",
    "Excel": ".xls .xlsx",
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
_ENDINGS = {name: tuple(endings.split()) for name, endings in _UNREAD.items()}
_ANY = sum(_ENDINGS.values(), ())


def format_name(file: PurePath) -> str | None:
    if not (name := file.name.lower()).endswith(_ANY):
        return None
    return next(f"in the {known} format" for known, ends in _ENDINGS.items() if name.endswith(ends))


def tally(files: Iterable[PurePath]) -> str:
    """A few files by name, and many by their number and the first of them."""
    groups = defaultdict(list)
    for file in files:
        groups[file.suffix.lower()].append(file)
    parts = []
    for suffix, group in groups.items():
        many = f"{len(group)} {suffix or 'other'} files, from {group[0]} on"
        unread = f" ({known}, which is not read)" if (known := format_name(group[0])) else ""
        parts.append((many if len(group) > 6 else ", ".join(map(str, group))) + unread)
    return "; ".join(parts)
