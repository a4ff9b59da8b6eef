"""Downloads a dataset's zip with requests, and retries with tenacity."""

import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import requests
import tenacity
from urllib3.exceptions import ReadTimeoutError

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.atomic import DISK_FULL

TU_URL = "https://www.chrsmrrs.com/graphkerneldatasets"
TIMEOUT_SECONDS = 30  # without any data from the server
ATTEMPTS = 3
BACKOFF_SECONDS = 1  # before the second attempt, and doubled for each further one


class _CutShortError(requests.RequestException):
    """The response ended inside the zip."""


def tu_url(name: str) -> str:
    return f"{TU_URL}/{name}.zip"


def download(url: str, target: Path, check: Callable[[Path], object]) -> None:
    """Downloads a zip to `target`, which appears only once `check(path)` has passed."""
    retrying = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(BACKOFF_SECONDS),
        retry=tenacity.retry_if_exception(_is_transient),
        reraise=True,
    )
    root = target.parent
    try:
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=root) as temporary:
            partial = Path(temporary, target.name)
            retrying(_fetch, url, partial)
            try:
                check(partial)
            except DataError as error:
                cause = str(error).replace(str(partial), url)
                raise DataError(f"The download of {target.stem} is not usable. {cause}") from error
            partial.replace(target)
    except requests.RequestException as error:  # a subclass of OSError
        raise DataError(_explain(error, url, target)) from error
    except OSError as error:
        if error.errno in DISK_FULL:
            raise DataError(
                f"The disk of {root} is full ({error.strerror}). "
                "Free some space, or pass a --root on another disk."
            ) from error
        raise DataError(
            f"Cannot write to {root}: {error.strerror}. Pass a writable folder as --root."
        ) from error


def _fetch(url: str, path: Path) -> None:
    with path.open("w+b") as file:
        with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            file.writelines(response.iter_content(2**16))
        file.flush()
        os.fsync(file.fileno())
        if not zipfile.is_zipfile(file):
            file.seek(0)
            if b"PK".startswith(file.read(2)):  # requests notices only if a length was announced
                raise _CutShortError
            raise DataError(
                f"{url} returned something other than a zip, such as a sign-in page. "
                "Open it in a browser to see why."
            )


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code >= 500 or error.response.status_code in (408, 429)
    return isinstance(error, requests.RequestException)


def _explain(error: requests.RequestException, url: str, target: Path) -> str:
    cause = error.args[0] if error.args else None  # urllib3's error
    if isinstance(error, requests.HTTPError) and error.response is not None:
        if error.response.status_code == 404:
            return (
                f"Unknown dataset {target.stem!r}: it is neither in {target.parent} nor at {url}. "
                "Use digits, a TU name such as ENZYMES (case matters), an OGB name such as "
                "ogbg-molbace, or the path of a folder or zip."
            )
        reason = f"the server answered {error.response.status_code} {error.response.reason}"
    elif isinstance(error, requests.Timeout) or isinstance(cause, ReadTimeoutError):
        reason = f"the server sent nothing for {TIMEOUT_SECONDS:g} seconds"
    elif isinstance(error, _CutShortError | requests.exceptions.ChunkedEncodingError):
        reason = "the download was cut short"
    else:
        reason = f"the connection failed ({getattr(cause, 'reason', cause)})"
    return f"Cannot download {url}: {reason}. Try again, or save that file as {target}."
