"""From bytes to text, and from text to JSON."""

import json
import unicodedata
from typing import Any

import charset_normalizer

from pyg_setpool.data.errors import DataError


def decode(content: bytes) -> str:
    """Text with plain line ends, from UTF-8, UTF-16 or Windows' Western code page."""
    # The first encoding that fits is taken. Judged by its looks, a short text in UTF-8 is misread.
    text = charset_normalizer.from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "cp1252", "latin_1"],
        preemptive_behaviour=False,
        steps=1,
        chunk_size=1,
        threshold=100,
        language_threshold=2,
    ).best()
    return normalize(str(text)).replace("\r\n", "\n").replace("\r", "\n")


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
