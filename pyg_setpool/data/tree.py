"""A folder or zip of many files, such as meshes or images, at any depth."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.files import Files, normalize


class Tree(Files):
    """`Files` in sorted order and without hidden ones. An unreadable folder is an error."""

    def __init__(self, path: Path, suffixes: tuple[str, ...]) -> None:
        if not os.path.exists(path):
            raise DataError(f"{path} does not exist. Pass the path of a folder or zip.")
        super().__init__(path, suffixes, depth=0)
        if path.is_dir():
            try:
                self.names = {PurePosixPath(normalize(raw)): raw for raw in _walk(path)}
            except OSError as error:
                raise self._unreadable(error.filename or path, error) from error
        self.names = {
            name: self.names[name]
            for name in sorted(self.names, key=lambda name: name.parts)
            if name.suffix.lower() in suffixes and not any(map(_is_hidden, name.parts))
        }

    def digest(self, names: Iterable[PurePosixPath]) -> str:
        """A hash of the bytes of these files, in this order."""
        sha = hashlib.sha256()
        for name in names:
            sha.update(hashlib.sha256(self.read(name)).digest())
        return sha.hexdigest()


def _is_hidden(part: str) -> bool:
    return part.startswith(".") or part in ("__MACOSX", "@eaDir")


def _walk(folder: Path, above: tuple[Path, ...] = (), prefix: str = "") -> Iterator[str]:
    """Follows links, except those that lead back up."""
    if (real := folder.resolve()) not in above:
        for entry in list(os.scandir(folder)):
            if not entry.is_dir():
                yield prefix + entry.name
            elif not _is_hidden(entry.name):
                yield from _walk(Path(entry), (*above, real), f"{prefix}{entry.name}/")
