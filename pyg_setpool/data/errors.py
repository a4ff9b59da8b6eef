from collections.abc import Iterable


class DataError(ValueError):
    """A dataset cannot be used. The message gives the place, the cause and the remedy."""


def quote(value: object) -> str:
    """A value from a user's file, fit for one line of a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:60] + "...")


def quote_all(values: Iterable[object]) -> str:
    quoted = [quote(value) for value in values]
    return ", ".join(quoted[:10]) + (f" and {len(quoted) - 10} more" if len(quoted) > 10 else "")
