"""The OFF mesh format, with ModelNet's malformed headers."""

import re
import warnings
from contextlib import suppress
from itertools import islice

import numpy as np

from pyg_setpool.data.errors import DataError, quote
from pyg_setpool.data.io.text import decode

_KEYWORD = re.compile(r"(ST)?C?N?OFF", re.IGNORECASE)


def parse_off(place: str, content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Vertices `[V, 3]` and triangles `[T, 3]`. Polygons become fans; colours are ignored."""
    lines = _Lines(place, content)
    keyword = _KEYWORD.match(lines.rows[0])
    # ModelNet often joins the counts to the keyword, as in OFF700 664 0.
    lines.rows[0] = lines.rows[0][keyword.end() if keyword else 0 :]
    header = 0 if lines.rows[0] or len(lines.rows) == 1 else 1
    expected = "OFF and the numbers of vertices and faces"
    counts = lines.numbers(np.array([header]), 2, np.uint32, expected)
    num_vertices, num_faces = map(int, counts[0])
    if not num_vertices or not num_faces:
        raise DataError(f"{place} has no faces, so no surface to sample. Replace or remove it.")
    if (found := len(lines.rows) - header - 1) < num_vertices + num_faces:
        raise DataError(
            f"{place} is cut short: it announces {num_vertices} vertices and {num_faces} faces, "
            f"but has {found} lines for them. Replace or remove it."
        )

    rows = header + 1 + np.arange(num_vertices)
    vertices = lines.numbers(rows, 3, np.float64, "three coordinates")
    lines.require(rows, np.abs(vertices) < 1e38, "finite coordinates")
    rows = rows[-1] + 1 + np.arange(num_faces)
    expected = f"a face: its number of corners, then as many vertices from 0 to {num_vertices - 1}"
    corners = lines.numbers(rows, 1, np.uint16, expected)[:, 0]
    triangles = [np.empty((0, 3), np.uint32)]
    for count in np.unique(corners[corners >= 3]):
        own = rows[corners == count]
        faces = lines.numbers(own, int(count) + 1, np.uint32, expected)[:, 1:]
        lines.require(own, faces < num_vertices, expected)
        triangles += [faces[:, [0, i, i + 1]] for i in range(1, count - 1)]
    if rows[-1] + 1 < len(lines.rows):
        raise lines.error(rows[-1] + 1, f"the end of the file after {num_faces} faces")
    return vertices, np.concatenate(triangles)


class _Lines:
    """The lines that hold something. Errors give the line's number in the file."""

    def __init__(self, place: str, content: bytes) -> None:
        text = re.sub(r"#[^\r\n]*", "", decode(content))
        text = text.replace("\N{MINUS SIGN}", "-").replace("\ufeff", "").replace("\x1a", "")
        self.place, self.lines = place, text.splitlines()
        self.rows = list(filter(None, map(str.strip, self.lines)))
        if not self.rows:
            raise DataError(f"{place} is empty. Replace or remove it.")

    def numbers(self, rows: np.ndarray, count: int, dtype: type, expected: str) -> np.ndarray:
        """The first `count` numbers of each of `rows`."""
        chosen = [self.rows[row] or "?" for row in rows.tolist()]
        with suppress(ValueError), warnings.catch_warnings():
            # Older NumPy only warns when it wraps -1 or cuts 1.5 to fit an integer.
            warnings.filterwarnings("error", "loadtxt", DeprecationWarning)
            return np.loadtxt(chosen, dtype, usecols=range(count), ndmin=2)
        if len(rows) == 1:
            raise self.error(rows[0], expected)
        halves = np.array_split(rows, 2)  # narrows the fault down to its line
        return np.concatenate([self.numbers(half, count, dtype, expected) for half in halves])

    def require(self, rows: np.ndarray, ok: np.ndarray, expected: str) -> None:
        if not ok.all():
            raise self.error(rows[np.argwhere(~ok)[0, 0]], expected)

    def error(self, row: int, expected: str) -> DataError:
        numbered = ((n, line) for n, line in enumerate(self.lines, 1) if line.strip())
        number, line = next(islice(numbered, row, None))
        return DataError(
            f"{self.place}, line {number}: expected {expected}, found {quote(line.strip())}. "
            "Correct the line, or remove the file."
        )
