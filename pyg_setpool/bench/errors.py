"""The errors that stop a run or a single fold, and their messages."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from torch import OutOfMemoryError

from pyg_setpool.data.errors import DataError


class BenchError(ValueError):
    """A run cannot continue. The message gives the cause and the remedy."""


class ChoiceError(BenchError):
    """The user has to choose. `details` has one line per choice."""

    def __init__(self, question: str, details: list[str]) -> None:
        super().__init__("\n".join([question, *details]))
        self.details = details


class StoreError(BenchError):
    """Results cannot be read or written. Unlike a failure in training, this stops every fold."""


class DivergenceError(Exception):
    """A loss or an output is not finite."""


@contextmanager
def naming_keywords() -> Iterator[None]:
    """Rewrites `--batch-size` in an error as `batch_size`, for a caller in Python."""
    try:
        yield
    except (BenchError, DataError) as error:
        text = re.sub(r"(?<!\S)--no-([a-z-]+)", r"--\1=False", str(error))
        flag = r"(?<![^\s(])(?<!pip install )--([a-z][a-z-]*(?:=False)?)"
        error.args = (re.sub(flag, lambda m: f"`{m[1].replace('-', '_')}`", text),)
        raise


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def describe(error: BaseException) -> str:
    """Returns `error` as one line. Paths are cut to file names, since results get shared."""
    if isinstance(error, MemoryError | OutOfMemoryError) or "allocate memory" in str(error):
        return "Out of memory. Lower --hidden or --batch-size."
    if isinstance(error, OSError) and is_disk_full(error):
        return f"The disk is full ({error.strerror}). Free some space and repeat the command."
    text = re.sub(r"""(?<![^\s'"(])(?:[A-Z]:)?(?:[/\\][^/\\\s'"]+)+[/\\]""", "", str(error))
    return f"{type(error).__name__}: {' '.join(text.split())[:300]}"
