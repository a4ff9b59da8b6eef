"""What a file of labels calls the files of its examples."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import PurePosixPath

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import Files


def name_files(tree: Files, files: Collection[PurePosixPath]) -> dict[str, PurePosixPath]:
    """By their stems, in order, with numbers in order of size.

    Where stems repeat, as in active/1.gml and inactive/1.gml, the folder is part of the name.
    """
    stems = Counter(file.stem for file in files)
    named: dict[str, PurePosixPath] = {}
    for file in files:
        name = file.stem if stems[file.stem] == 1 else f"{file.parent.name}/{file.stem}"
        if named.setdefault(name, file) != file:
            raise DataError(
                f"{tree.path} has both {named[name]} and {file}. Remove one, or choose with "
                "--include."
            )
    return {name: named[name] for name in sorted(named, key=_natural)}


def _natural(name: str) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", name)
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], name
