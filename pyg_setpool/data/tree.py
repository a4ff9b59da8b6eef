"""A folder or zip of many files, such as meshes or images, at any depth."""

import hashlib
import os
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.files import _ZIP_ERRORS, Files


class Tree(Files):
    """The files with one of `suffixes`, in `names`, sorted. Hidden files are left out.

    A zip stays open between reads, once in each process, so a tree can go to a loader's workers.
    """

    def __init__(self, path: Path, suffixes: Collection[str]) -> None:
        self.path = path
        self._archive: tuple[int, zipfile.ZipFile] | None = None
        if not path.exists():
            raise DataError(f"{path} does not exist. Pass the path of a folder or zip.")
        try:
            stored = list(_walk(path)) if path.is_dir() else self._zip().namelist()
        except (OSError, *_ZIP_ERRORS) as error:
            raise self._unreadable(getattr(error, "filename", None) or path, error) from error
        names = {PurePosixPath(raw.replace("\\", "/")): raw for raw in stored if raw[-1] != "/"}
        self.names = {
            name: names[name]
            for name in sorted(names, key=lambda name: name.parts)
            if name.suffix.lower() in suffixes and not any(map(_is_hidden, name.parts))
        }

    @property
    def title(self) -> str:
        return self.path.resolve().name if self.path.is_dir() else self.path.stem

    def read(self, name: PurePosixPath) -> bytes:
        if self.path.is_dir():
            return super().read(name)
        try:
            return self._zip().read(self.names[name])
        except (OSError, *_ZIP_ERRORS) as error:
            raise self._unreadable(self.locate(name), error) from error

    def digest(self, names: Iterable[PurePosixPath]) -> str:
        """A hash of the bytes of these files, in this order."""
        sha = hashlib.sha256()
        for name in names:
            sha.update(hashlib.sha256(self.read(name)).digest())
        return sha.hexdigest()

    def _zip(self) -> zipfile.ZipFile:
        if self._archive is None or self._archive[0] != os.getpid():  # forks share file offsets
            self._archive = os.getpid(), zipfile.ZipFile(self.path)
        return self._archive[1]

    def __getstate__(self) -> dict:
        return self.__dict__ | {"_archive": None}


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
