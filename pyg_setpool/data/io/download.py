"""Fetch a dataset's zip."""

import shutil
import tempfile
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import TypeVar
from urllib.error import HTTPError
from urllib.request import urlopen

from pyg_setpool.data.errors import DataError

T = TypeVar("T")

TU_URL = "https://www.chrsmrrs.com/graphkerneldatasets"
TIMEOUT_SECONDS = 30


def tu_url(name: str) -> str:
    return f"{TU_URL}/{name}.zip"


def download(url: str, target: Path, read: Callable[[Path], T]) -> T:
    """Download and read a dataset. `target` appears only once it has been read in full."""
    name, root = target.stem, target.parent
    try:
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=root) as scratch:
            partial = Path(scratch, target.name)
            _fetch(url, partial, target)
            try:
                dataset = read(partial)
            except DataError as error:
                cause = str(error).replace(str(partial), url)
                raise DataError(f"The download of {name} is not usable. {cause}") from error
            partial.replace(target)
    except OSError as error:
        raise DataError(
            f"Cannot write to {root}: {error.strerror}. Pass a writable folder as --root."
        ) from error
    return dataset


def _fetch(url: str, partial: Path, target: Path) -> None:
    with partial.open("wb") as file:
        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code == 404:
                raise DataError(
                    f"Unknown dataset {target.stem!r}: it is neither in {target.parent} nor at "
                    f"{url}. Use digits, a TU name such as ENZYMES (case matters), an OGB name "
                    "such as ogbg-molbace, or the path of a folder or zip."
                ) from error
            raise DataError(
                f"Cannot download {url}: {getattr(error, 'reason', error)}. "
                f"Check the name and the connection, or save that file as {target}."
            ) from error
