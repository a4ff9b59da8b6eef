"""What stops a run, and what stops only a fold."""

import re

from torch import OutOfMemoryError


class BenchError(ValueError):
    """A run cannot go on. The message gives the cause and the remedy."""


class ChoiceError(BenchError):
    """A question, with a line for each answer."""

    def __init__(self, question: str, details: list[str]) -> None:
        super().__init__("\n".join([question, *details]))
        self.details = details


class StoreError(BenchError):
    """Results cannot be read or written. Unlike a fold's own failure, this stops every fold."""


class DivergenceError(Exception):
    """A loss or an output is not finite."""


def describe(error: BaseException) -> str:
    """One line. Folders are cut from paths, since results are shared."""
    if isinstance(error, MemoryError | OutOfMemoryError) or "allocate memory" in str(error):
        return "Out of memory. Lower --hidden or --batch-size."
    text = re.sub(r"""(?<![^\s'"(])(?:[A-Z]:)?(?:[/\\][^/\\\s'"]+)+[/\\]""", "", str(error))
    return f"{type(error).__name__}: {' '.join(text.split())[:300]}"
