"""From bytes to text, and from text to JSON."""

import codecs
import json
import unicodedata
from typing import Any

from pyg_setpool.data.errors import DataError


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
