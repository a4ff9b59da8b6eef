"""One view of the files in a folder or a zip. Nothing is extracted."""

import gzip
import hashlib
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.formats import format_name, tally
from pyg_setpool.data.io.text import normalize

LIMIT_VARIABLE = "PYG_SETPOOL_MAX_UNPACKED_GB"
DEFAULT_LIMIT_GB = 2.0
_TEXT_SHARE = 0.25  # of that limit, since text takes several times its size while it is parsed

# RuntimeError is zipfile's word for a password or an unknown compression method.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)
_DEFLATE_RATIO = 1032  # the most that a gzip file can grow
_UTF8_NAME = 0x800  # a zip member's flag


class Files:
    """The files with these suffixes in a folder or zip, in sorted order.

    Without a `depth` the files are the data, such as images: hidden ones are strays, and a folder
    that cannot be read is an error. With one, they are looked for in so many levels of a folder.
    """

    def __init__(self, path: Path, suffixes: tuple[str, ...], depth: int | None = None) -> None:
        if not os.path.exists(path):
            raise DataError(f"{path} does not exist. Pass the path of a folder or zip.")
        if os.path.isfile(path) and (known := format_name(path)):
            raise DataError(f"{path} is {known}, which is not read. Convert or unpack it.")
        self.path = path
        self._opened: dict[int, zipfile.ZipFile] = {}
        self._texts: dict[PurePosixPath, int] = {}
        try:
            if path.is_dir():
                stored, size = {name: name for name in _walk(path, depth)}, 0
            else:
                members = [member for member in self._archive().infolist() if not member.is_dir()]
                stored = {_spelled(member): member.filename for member in members}
                size = sum(member.file_size for member in members)
        except (OSError, *_ZIP_ERRORS) as error:
            raise self._unreadable(getattr(error, "filename", None) or path, error) from error
        check_unpacked_size(path, size)
        names = {PurePosixPath(normalize(n).replace("\\", "/")): raw for n, raw in stored.items()}
        self._all = [
            name
            for name in sorted(names, key=lambda name: name.parts)
            if not any(_is_stray(part, depth) for part in name.parts)
        ]
        self.names = {name: names[name] for name in self._all if name.suffix.lower() in suffixes}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": {}}

    @property
    def title(self) -> str:
        stem = self.path.stem.removesuffix(".csv")
        return normalize(self.path.resolve().name if self.path.is_dir() else stem)

    def having(self, *suffixes: str) -> list[PurePosixPath]:
        return [name for name in self.names if name.suffix.lower() in suffixes]

    def has(self, *suffixes: str) -> bool:
        """Whether any file, listed or not, has one of these suffixes."""
        return any(name.suffix.lower() in suffixes for name in self._all)

    def locate(self, name: PurePosixPath) -> str:
        return f"{self.path}/{name}"

    def read(self, name: PurePosixPath) -> bytes:
        try:
            if self.path.is_dir():
                return (self.path / self.names[name]).read_bytes()
            return b"".join(self._unzip(self.names[name]))
        except (OSError, *_ZIP_ERRORS) as error:
            raise self._unreadable(self.locate(name), error) from error

    def text(self, name: PurePosixPath) -> bytes:
        """A file that is parsed in memory, gzipped or not. Those that were packed share a limit."""
        place = self.locate(name)
        size = sum(other for key, other in self._texts.items() if key != name)
        if not self.path.is_dir():
            self._texts[name] = self._archive().getinfo(self.names[name]).file_size
            check_unpacked_size(place, size + self._texts[name], _TEXT_SHARE)
        if name.suffix.lower() != ".gz":
            return self.read(name)
        packed = self.read(name)
        try:
            if size + len(packed) * _DEFLATE_RATIO > _TEXT_SHARE * _limit():
                with gzip.open(io.BytesIO(packed)) as file:  # count first, and keep nothing
                    while chunk := file.read(2**16):
                        check_unpacked_size(place, size := size + len(chunk), _TEXT_SHARE)
            content = gzip.decompress(packed)
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(
                f"Cannot read {place} as gzip ({error}). Replace it with a sound copy."
            ) from error
        self._texts[name] = len(content)
        return content

    def account(self, *groups: Collection[PurePosixPath]) -> str:
        """A line that says which files were read, and which were not."""
        used = set().union(*groups)
        others = [name for name in self._all if name not in used and name.name[0] != "."]
        line = f"{self.title}: read {'; '.join(tally(sorted(group)) for group in groups if group)}."
        return f"{line} Left out {tally(others)}." if others else line

    def unread_formats(self) -> str:
        """A sentence for an error, if some files are of well-known formats that no reader takes."""
        found = [name for name in self._all if format_name(name)]
        return f" It has {tally(found)}: convert them." if found else ""

    def digest(self, names: Iterable[PurePosixPath]) -> str:
        """A hash of the bytes of these files, in this order."""
        sha = hashlib.sha256()
        for name in names:
            sha.update(hashlib.sha256(self.read(name)).digest())
        return sha.hexdigest()

    def _archive(self) -> zipfile.ZipFile:
        """Opened once in each process: a fork would share its parent's place in the file."""
        if os.getpid() not in self._opened:
            self._opened[os.getpid()] = zipfile.ZipFile(self.path)
        return self._opened[os.getpid()]

    def _unzip(self, name: str) -> Iterator[bytes]:
        # zipfile stops at the size that the header states, but only after unpacking all that one
        # read brings in. Small reads bound that for every method but bzip2.
        method = self._archive().getinfo(name).compress_type
        if method == zipfile.ZIP_BZIP2:
            raise zipfile.BadZipFile("its bzip2 compression cannot be held to a size limit")
        with self._archive().open(name) as file:
            while chunk := file.read(2**12 if method == zipfile.ZIP_LZMA else 2**20):
                yield chunk

    @staticmethod
    def _unreadable(place: Path | str, error: Exception) -> DataError:
        if isinstance(error, OSError):
            return DataError(
                f"Cannot read {place}: {error.strerror or error}. Check the file's permissions."
            )
        return DataError(
            f"Cannot read {place} as a zip ({error}). "
            "Replace it with a sound copy, or pass the folder of the dataset's files."
        )


def check_unpacked_size(place: Path | str, size: int, share: float = 1) -> None:
    if size > (limit := share * _limit()):
        raise DataError(
            f"{place} unpacks beyond the limit of {limit / 1e9:g} GB. "
            f"If you trust it, set {LIMIT_VARIABLE} to more than {size / share / 1e9:.3g}."
        )


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _is_stray(part: str, depth: int | None) -> bool:
    """macOS leaves binary twins of each file, named ._NAME, most often under __MACOSX."""
    hidden = part.startswith("." if depth is None else ("._", ".ipynb_checkpoints"))
    return hidden or part in ("__MACOSX", "@eaDir")


def _walk(folder: Path, depth: int | None, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Follows links, except those that lead back up."""
    if (real := folder.resolve()) in above or len(above) == depth:
        return
    with suppress(*[OSError] * (depth is not None)):
        for entry in list(os.scandir(folder)):
            if not entry.is_dir():
                if depth is None or entry.is_file() or entry.is_symlink():
                    yield entry.name
            elif not _is_stray(entry.name, depth):
                inside = _walk(Path(entry), depth, (*above, real))
                yield from (f"{entry.name}/{name}" for name in inside)


def _spelled(member: zipfile.ZipInfo) -> str:
    if not member.flag_bits & _UTF8_NAME:  # macOS writes UTF-8 without saying so
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _limit() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(text) > 0:
            return float(text) * 1e9
    raise DataError(f"{LIMIT_VARIABLE} is {text!r}. Set it to a number of gigabytes, such as 10.")
