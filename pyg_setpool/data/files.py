"""One view of the files in a folder or a zip. Nothing is extracted."""

import codecs
import gzip
import io
import json
import lzma
import os
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from pyg_setpool.data.errors import DataError

LIMIT_VARIABLE = "PYG_SETPOOL_MAX_UNPACKED_GB"
DEFAULT_LIMIT_GB = 2.0

# RuntimeError is zipfile's word for a password or an unknown compression method.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)
_DEFLATE_RATIO = 1032  # the most that a gzip file can grow
_UTF8_NAME = 0x800  # a zip member's flag


class Files:
    """The files with these suffixes in a zip, or in the first `depth` levels of a folder."""

    def __init__(self, path: Path, suffixes: tuple[str, ...] = (".txt",), depth: int = 3) -> None:
        self.path = path
        self._opened: dict[int, zipfile.ZipFile] = {}
        self._gunzipped: dict[PurePosixPath, int] = {}
        try:
            if path.is_dir():
                found = (file for level in range(depth) for file in path.glob("*/" * level + "*"))
                inside = (str(file.relative_to(path)) for file in found if os.path.isfile(file))
                stored, size = {name: name for name in inside}, 0
            else:
                members = [member for member in self._archive().infolist() if not member.is_dir()]
                stored = {_spelled(member): member.filename for member in members}
                size = sum(member.file_size for member in members)
        except (OSError, *_ZIP_ERRORS) as error:
            raise self._unreadable(path, error) from error
        check_unpacked_size(path, size)
        names = {PurePosixPath(normalize(n).replace("\\", "/")): raw for n, raw in stored.items()}
        # macOS leaves binary twins of each file, named ._NAME, most often under __MACOSX.
        self.names = {
            name: raw
            for name, raw in names.items()
            if name.suffix.lower() in suffixes
            and not name.name.startswith("._")
            and not {"__MACOSX", ".ipynb_checkpoints"}.intersection(name.parts)
        }

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": {}}

    @property
    def title(self) -> str:
        return normalize(self.path.resolve().name if self.path.is_dir() else self.path.stem)

    def having(self, *suffixes: str) -> list[PurePosixPath]:
        return [name for name in self.names if name.suffix.lower() in suffixes]

    def locate(self, name: PurePosixPath) -> str:
        return f"{self.path}/{name}"

    def read(self, name: PurePosixPath) -> bytes:
        try:
            if self.path.is_dir():
                return (self.path / self.names[name]).read_bytes()
            return b"".join(self._unzip(self.names[name]))
        except (OSError, *_ZIP_ERRORS) as error:
            raise self._unreadable(self.locate(name), error) from error

    def gunzip(self, name: PurePosixPath) -> bytes:
        """The content of a gzip file. All those read through here share one size limit."""
        packed, place = self.read(name), self.locate(name)
        size = sum(other for key, other in self._gunzipped.items() if key != name)
        try:
            if size + len(packed) * _DEFLATE_RATIO > _limit():
                with gzip.open(io.BytesIO(packed)) as file:  # count first, and keep nothing
                    while chunk := file.read(2**16):
                        check_unpacked_size(place, size := size + len(chunk))
            content = gzip.decompress(packed)
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(
                f"Cannot read {place} as gzip ({error}). Replace it with a sound copy."
            ) from error
        self._gunzipped[name] = len(content)
        return content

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


def check_unpacked_size(place: Path | str, size: int) -> None:
    if size > (limit := _limit()):
        raise DataError(
            f"{place} unpacks beyond the limit of {limit / 1e9:g} GB. "
            f"If you trust it, set {LIMIT_VARIABLE} to a higher number."
        )


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def decode(content: bytes) -> str:
    """Text with plain line ends."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    else:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:  # Windows' code page; distinct labels stay distinct
            text = content.decode("cp1252", errors="backslashreplace")
    return normalize(text).replace("\r\n", "\n").replace("\r", "\n")


def parse_json(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(
            f"{place}, line {error.lineno}: not valid JSON ({error.msg}). Correct it."
        ) from error
    except (RecursionError, ValueError) as error:
        raise DataError(f"Cannot read {place} as JSON ({error}). Correct it.") from error


def normalize(text: str) -> str:
    """One spelling for an accent, which macOS stores apart from its letter."""
    return unicodedata.normalize("NFC", text)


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
