"""The error for unusable data, and helpers for its messages."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class DataError(ValueError):
    """A dataset cannot be used. The message gives the location, the cause and the remedy."""


@contextmanager
def reading(location: object) -> Iterator[None]:
    """Passes on a library's reason for refusing a file, with the file's name."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:  # libraries report damaged files through many classes
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        if re.search("out of memory|allocate memory|unable to allocate|bad_alloc", reason, re.I):
            raise MemoryError(reason) from error
        if re.search("allow_pickle|unpickl|weights.only", reason, re.I):  # which advise unpickling
            reason = "it holds Python objects or has another format, and is never unpickled"
        raise DataError(f"Cannot read {location}: {reason[:300].rstrip('.')}.") from error


def quote(value: object) -> str:
    """Quotes a value from a user's file, shortened to fit in a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:60] + "...")


def quote_all(values: Iterable[object]) -> str:
    """Quotes the first ten values, and counts the rest."""
    quoted = [quote(value) for value in values]
    return ", ".join(quoted[:10]) + (f" and {len(quoted) - 10} more" if len(quoted) > 10 else "")
