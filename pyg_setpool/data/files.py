"""One view of the files in a folder or a zip. Nothing is extracted."""

import lzma
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from pyg_setpool.data.errors import DataError

# RuntimeError is zipfile's word for a password or an unknown compression method.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


class Files:
    """The text files of a zip, or of a folder and two levels below it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.is_dir():
                found = (file for depth in range(3) for file in path.glob("*/" * depth + "*"))
                stored = [str(file.relative_to(path)) for file in found]
            else:
                with zipfile.ZipFile(path) as archive:
                    stored = archive.namelist()
        except (OSError, *_ZIP_ERRORS) as error:
            raise self._unreadable(path, error) from error
        names = {PurePosixPath(name.replace("\\", "/")): name for name in stored}
        # macOS leaves binary twins of each file, named ._NAME, most often under __MACOSX.
        self.names = {
            name: raw
            for name, raw in names.items()
            if name.suffix.lower() == ".txt"
            and not name.name.startswith("._")
            and "__MACOSX" not in name.parts
        }

    def locate(self, name: PurePosixPath) -> str:
        return f"{self.path}/{name}"

    def read(self, name: PurePosixPath) -> bytes:
        try:
            if self.path.is_dir():
                return (self.path / self.names[name]).read_bytes()
            with zipfile.ZipFile(self.path) as archive:
                return archive.read(self.names[name])
        except (OSError, *_ZIP_ERRORS) as error:
            raise self._unreadable(self.locate(name), error) from error

    @staticmethod
    def _unreadable(place: Path | str, error: Exception) -> DataError:
        if isinstance(error, OSError):
            return DataError(
                f"Cannot read {place}: {error.strerror or error}. Check the file's permissions."
            )
        return DataError(
            f"Cannot read {place} as a zip ({error}). "
            "Replace it with a sound copy, or pass the folder of the dataset's text files."
        )
