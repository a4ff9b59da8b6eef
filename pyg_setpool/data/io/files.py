"""Files in a directory or a zip, behind one interface. Nothing is extracted."""

import gzip
import io
import os
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from bs4 import UnicodeDammit

from pyg_setpool.data.errors import DataError, reading

LIMIT_VARIABLE = "PYG_SETPOOL_MAX_UNPACKED_GB"
DEFAULT_LIMIT_GB = 2.0
_TEXT_SHARE = 0.25  # of the limit, since parsing takes several times the size of the text
_UTF8_FLAG = 0x800
_TABLE_ENDING = re.compile(r"(?i)\.(?:(?:csv|tsv)(?:\.gz)?|xlsx)$")
# Hidden files, what Excel, macOS and Synology add, and our own results and caches.
_IGNORED = re.compile(
    r"\.[^.].*|~\$.*|__MACOSX|@eaDir|seed\d+-fold\d+\..*|[0-9a-f]{32}\.cache\.npy"
)


@dataclass(frozen=True)
class File:
    """A file of a `Folder`. `str(file)` is its full path, for messages."""

    folder: "Folder"
    stored_name: str  # as the directory or the zip spells it
    sheet: int = 0  # of a workbook

    @classmethod
    def at(cls, path: Path) -> "File":
        return cls(Folder(path.parent), path.name)

    def __str__(self) -> str:
        path = self.folder.path / self.path
        return f"{path}, sheet {self.sheet + 1}" if self.sheet else str(path)

    @cached_property
    def path(self) -> PurePosixPath:
        """The path within the folder."""
        return PurePosixPath(normalize(self.stored_name).replace("\\", "/"))

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def is_table(self) -> bool:
        return bool(_TABLE_ENDING.search(self.path.name))

    @property
    def stem(self) -> str:
        """The name without its suffix, or without both of `.csv.gz`."""
        return _TABLE_ENDING.sub("", self.path.name) if self.is_table else self.path.stem

    def read(self) -> bytes:
        with reading(self):
            if self.folder.is_zip:
                return b"".join(self._unzip())
            return (self.folder.path / self.stored_name).read_bytes()

    def open(self) -> Path | io.BytesIO:
        """Returns the path, so that a library can read parts of the file, or a zipped content."""
        if self.folder.is_zip:
            return io.BytesIO(self.read())
        return self.folder.path / self.stored_name

    def text(self) -> str:
        """Returns the decoded content of a plain or gzipped file."""
        if self.folder.is_zip:
            self.folder.count_text(self, self.folder.archive().getinfo(self.stored_name).file_size)
        if self.suffix != ".gz":
            return decode(self.read())
        packed, size = self.read(), 0
        with reading(self), gzip.open(io.BytesIO(packed)) as stream:
            while chunk := stream.read(2**16):  # check the size before anything is kept
                size += len(chunk)
                self.folder.count_text(self, size)
            return decode(gzip.decompress(packed))

    def _unzip(self) -> Iterator[bytes]:
        # zipfile stops at the size that the header states, but only after unpacking all that one
        # read brings in. Small reads bound that for every method but bzip2.
        archive = self.folder.archive()
        method = archive.getinfo(self.stored_name).compress_type
        if method == zipfile.ZIP_BZIP2:
            raise DataError(f"{self} uses bzip2, whose size cannot be limited. Unpack the zip.")
        with archive.open(self.stored_name) as stream:
            while chunk := stream.read(2**12 if method == zipfile.ZIP_LZMA else 2**20):
                yield chunk


class Folder:
    """A directory or a zip."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_zip = path, path.is_file()
        self.unreadable: list[OSError] = []  # the subdirectories that `files` could not list
        self._archives: dict[int, zipfile.ZipFile] = {}
        self._text_sizes: dict[str, int] = {}
        self._text_total = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.path,)  # without the open zip and the listing

    @property
    def name(self) -> str:
        stem = self.path.stem.removesuffix(".csv")
        return normalize(stem if self.is_zip else self.path.resolve().name)

    @cached_property
    def files(self) -> list[File]:
        """All files at any depth, sorted by path."""
        if self.is_zip:
            members = [member for member in self.archive().infolist() if not member.is_dir()]
            check_unpacked_size(self.path, sum(member.file_size for member in members))
            names = [member.filename for member in members]
        else:
            names = list(self._walk())
        files = [File(self, name) for name in names]
        files = [file for file in files if not any(map(_IGNORED.fullmatch, file.path.parts))]
        return sorted(files, key=lambda file: file.path.parts)

    def archive(self) -> zipfile.ZipFile:
        """Opens the zip once per process, since a fork would share its parent's file position."""
        if os.getpid() not in self._archives:
            with reading(f"{self.path} as a zip"):
                archive = zipfile.ZipFile(self.path)
            for member in archive.infolist():
                if not member.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without the flag
                    with suppress(UnicodeError):
                        member.filename = member.filename.encode("cp437").decode()
                        archive.NameToInfo[member.filename] = member
            self._archives[os.getpid()] = archive
        return self._archives[os.getpid()]

    def count_text(self, file: File, size: int) -> None:
        """Counts a compressed text file towards the limit that all of them share."""
        self._text_total += size - self._text_sizes.get(file.stored_name, 0)
        self._text_sizes[file.stored_name] = size
        check_unpacked_size(file, self._text_total, _TEXT_SHARE)

    def _walk(self) -> Iterator[str]:
        """Follows links, except those that lead back to a parent."""
        walk = os.walk(self.path, onerror=self.unreadable.append, followlinks=True)
        for top, subfolders, names in walk:
            relative = Path(top).relative_to(self.path)
            if Path(top).resolve() in [(self.path / up).resolve() for up in relative.parents]:
                subfolders.clear()
                continue
            subfolders[:] = [name for name in subfolders if not _IGNORED.fullmatch(name)]
            yield from ((relative / name).as_posix() for name in names)


def decode(content: bytes) -> str:
    """Decodes UTF-8, UTF-16 or Windows-1252 to text with plain line ends."""
    encodings = ["utf-8", "windows-1252", "latin-1"]  # the last accepts any byte
    text = (content and UnicodeDammit(content, user_encodings=encodings).unicode_markup) or ""
    return normalize(text).replace("\r\n", "\n").replace("\r", "\n")


def normalize(text: str) -> str:
    """Joins accents to their letters, which macOS stores separately."""
    return unicodedata.normalize("NFC", text)


def check_unpacked_size(location: object, size: int, share: float = 1) -> None:
    setting = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GB)
    try:
        limit = share * float(setting)
    except ValueError:
        raise DataError(
            f"{LIMIT_VARIABLE} is {setting!r}. Set it to a number of gigabytes, such as 10."
        ) from None
    if size > limit * 1e9:
        raise DataError(
            f"{location} unpacks beyond the limit of {limit:g} GB. "
            f"If you trust it, set {LIMIT_VARIABLE} to more than {size / share / 1e9:.3g}."
        )
