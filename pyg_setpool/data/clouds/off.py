"""OFF meshes. trimesh reads them once they are tidied, and checked for what it lets pass."""

import io
import re

import numpy as np

from pyg_setpool.data.io.text import decode

# ModelNet often joins the counts to the keyword, as in OFF700 664 0.
_HEADER = re.compile(r"(?:(?:ST)?C?N?OFF)?\s*(\d+)[^\S\n]+(\d+)(?!\S).*", re.IGNORECASE)
_SHORT_FACE = "a face does not list as many corners as it announces"


def read_off(content: bytes) -> np.ndarray:
    """The triangles `[T, 3 corners, 3]`, or points `[N, 3]`. Damage raises `ValueError`."""
    from trimesh.exchange.off import load_off  # slow to import

    text = re.sub(r"#.*", "", decode(content))  # trimesh 4 repeats the lines before a comment
    text = text.replace("\N{MINUS SIGN}", "-").replace("\ufeff", "").replace("\x1a", "").strip()
    if not (header := _HEADER.match(text)):
        raise ValueError("it does not begin with OFF and the numbers of vertices and faces")
    count, num_faces = map(int, header.groups())
    rows = list(filter(None, map(str.strip, text[header.end() :].splitlines())))
    if len(rows) != count + num_faces:
        raise ValueError(f"it has {len(rows)} lines for {count} vertices and {num_faces} faces")
    if count > 1 and not num_faces:
        return np.loadtxt(rows, usecols=range(3))
    if not (faces := _fans(rows[count:])):
        raise ValueError("it has no faces, so no surface to sample")

    text = "\n".join([f"OFF {count} {len(faces)}", *rows[:count], *faces])
    try:
        mesh = load_off(io.StringIO(text))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"a line is not three coordinates or vertex numbers: {error}") from error
    if len(mesh["faces"]) != len(faces):
        raise ValueError(_SHORT_FACE)
    if not 0 <= mesh["faces"].min() <= mesh["faces"].max() < count:
        raise ValueError("a face has an index outside the range of the vertices")
    return mesh["vertices"][mesh["faces"]]


def _fans(faces: list[str]) -> list[str]:
    """Lines of polygons as lines of triangles, in an order that the sampled points depend on.

    trimesh orders them another way, and version 5 fails on pentagons among other faces.
    """
    if all(face.startswith("3 ") for face in faces):
        return faces
    fans = []
    for count, *corners in map(str.split, faces):
        if not 0 <= (n := int(count)) <= len(corners):
            raise ValueError(_SHORT_FACE)
        fans += [(n, i, f"3 {corners[0]} {corners[i - 1]} {corners[i]}") for i in range(2, n)]
    return [line for *_, line in sorted(fans, key=lambda fan: fan[:2])]
