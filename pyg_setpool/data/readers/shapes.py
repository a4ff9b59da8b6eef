"""Meshes and point clouds, as float64 triangles `[T, 3 corners, 3]` or points `[N, 3]`."""

import io
import re
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pyg_setpool.data.errors import DataError, reading
from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers.table import Table

# ModelNet often joins the counts to the keyword, as in OFF700 664 0.
_OFF_HEADER = re.compile(r"(?:(?:ST)?C?N?OFF)?\s*(\d+)[^\S\n]+(\d+)(?!\S).*", re.IGNORECASE)
_SHORT_FACE = "a face lists fewer corners than it announces"
_BINARY_PLY_HEADER = re.compile(rb"(?s)ply\s+format binary_(little|big).*?\nend_header[ \r]*\n")
_PLY_VERTEX_LIST = re.compile(rb"\nelement vertex .*(\n(?!element).*)*\nproperty list")
_PLY_TYPES = {  # as codes of `struct`
    **dict(zip(["char", "uchar", "short", "ushort", "int", "uint"], "bBhHiI", strict=True)),
    **dict(zip(["int8", "uint8", "int16", "uint16", "int32", "uint32"], "bBhHiI", strict=True)),
    **dict(zip(["float", "double", "float32", "float64"], "fdfd", strict=True)),
}


def read_mesh(file: File) -> np.ndarray:
    """Returns the triangles of a PLY, OBJ, STL or glTF file, or its points if it has no faces."""
    content = file.read()
    with reading(file):
        # trimesh assumes that all lists of a binary PLY element are as long as its first. That
        # fails for a point's camera views, and for triangles among quadrilaterals.
        header = _BINARY_PLY_HEADER.match(content)
        if header and _PLY_VERTEX_LIST.search(header[0]):
            return _read_binary_ply(header)
        try:
            return _read_with_trimesh(file, content)
        except (ValueError, IndexError):
            if not header:
                raise
            return _read_binary_ply(header)


def read_off(file: File) -> np.ndarray:
    """Returns the triangles of an OFF file, or its points if it has no faces."""
    from trimesh.exchange.off import load_off  # slow to import

    text = re.sub(r"#.*|[\ufeff\x1a]", "", file.text())  # trimesh 4 misreads comments
    text = text.replace("\N{MINUS SIGN}", "-").strip()
    if variant := re.match(r"\w*OFF\s+BINARY|\w*[4n]OFF\b", text):
        name = "binary OFF" if "BINARY" in variant[0] else "OFF of other than three dimensions"
        raise DataError(f"{file} is {name}, which is not supported. Save it as text OFF or as PLY.")
    with reading(file):
        if not (header := _OFF_HEADER.match(text)):
            raise ValueError("it does not begin with OFF and the numbers of vertices and faces")
        num_vertices, num_faces = map(int, header.groups())
        lines = list(filter(None, map(str.strip, text[header.end() :].splitlines())))
        if len(lines) != num_vertices + num_faces:  # trimesh would read a part of the mesh
            raise ValueError(
                f"it has {len(lines)} lines for {num_vertices} vertices and {num_faces} faces"
            )
        vertices, faces = lines[:num_vertices], lines[num_vertices:]
        if num_vertices > 1 and not faces:
            return np.loadtxt(vertices, usecols=range(3))
        if not all(face.startswith("3 ") for face in faces):
            faces = [f"3 {a} {b} {c}" for a, b, c in _triangulate(map(_parse_off_face, faces))]
        if not faces:
            raise ValueError("it has no faces, so no surface to sample")
        text = "\n".join([f"OFF {num_vertices} {len(faces)}", *vertices, *faces])
        mesh = load_off(io.StringIO(text))
        if len(mesh["faces"]) != len(faces):  # trimesh drops short ones
            raise ValueError(_SHORT_FACE)
        return _gather_corners(mesh["vertices"], mesh["faces"])


def read_points(file: File) -> np.ndarray:
    """Returns the points of a text file whose lines start with x, y and z."""
    text = file.text()
    if re.match(r"\s*\d+\s*\n.*\n\s*[A-Z][a-z]?\s", text):
        raise DataError(f"{file} is a molecule in chemistry's XYZ format, which is not supported.")
    # Blank out CloudCompare's header and the number of points, keeping the line numbers.
    text = re.sub(r"\A(//.*\n)?(\d+ *\n)?", lambda match: "\n" * match[0].count("\n"), text)
    points = Table(file, text, spaces=True).numbers()
    if not len(points) or points.shape[1] < 3:
        raise DataError(f"{file} has no lines that start with x, y and z. Write one per point.")
    return points[:, :3]


def _read_with_trimesh(file: File, content: bytes) -> np.ndarray:
    import trimesh  # slow to import

    options: dict[str, Any] = {"process": False, "skip_materials": True, "resolver": {}}
    if file.suffix == ".gltf":
        siblings = (other for other in file.folder.files if other.path.parent == file.path.parent)
        options["resolver"] = {f.path.name: f.read() for f in siblings if f.suffix == ".bin"}
    scene: Any = trimesh.load(io.BytesIO(content), file.suffix[1:], force="scene", **options)
    geometries = scene.dump()
    meshes = [geometry.triangles for geometry in geometries if len(getattr(geometry, "faces", ()))]
    clouds = [geometry.vertices for geometry in geometries]
    return np.concatenate(meshes or clouds or [np.empty((0, 3))], dtype=np.float64)


def _read_binary_ply(header: re.Match[bytes]) -> np.ndarray:
    """Reads the rows after the header one by one, which is slow but allows lists of any length."""
    stream = io.BytesIO(header.string)
    stream.seek(header.end())
    byte_order = "<" if header[1] == b"little" else ">"

    def read(ply_type: str, count: int = 1) -> tuple[Any, ...]:
        layout = f"{byte_order}{count}{_PLY_TYPES[ply_type]}"
        size = struct.calcsize(layout)
        if len(data := stream.read(size)) < size:
            raise ValueError("it is shorter than its header says")
        return struct.unpack(layout, data)

    points, polygons = [], []
    for element in header[0].decode("latin-1").split("\nelement ")[1:]:
        element_name, length = element.split()[:2]
        properties = re.findall(r"(?m)^property +(?:list +(\w+) +)?(\w+) +(\S+)", element)
        for _ in range(int(length) if properties else 0):
            row = {
                name: read(value_type, *read(length_type)) if length_type else read(value_type)[0]
                for length_type, value_type, name in properties
            }
            if element_name == "vertex":
                points.append((row["x"], row["y"], row["z"]))
            elif element_name == "face":
                polygons.append(row.get("vertex_indices", row.get("vertex_index", ())))
    if stream.read().strip():
        raise ValueError("it is longer than its header says")
    vertices, faces = np.array(points, np.float64), _triangulate(polygons)
    return _gather_corners(vertices, np.array(faces)) if faces else vertices


def _parse_off_face(line: str) -> list[str]:
    count, *corners = line.split()
    if not 0 <= int(count) <= len(corners):
        raise ValueError(_SHORT_FACE)
    return corners[: int(count)]  # a colour may follow


def _triangulate(polygons: Iterable[Sequence[Any]]) -> list[tuple[Any, Any, Any]]:
    """Splits convex polygons into fans of triangles.

    The sampled points, and so the hashes of stored runs, depend on this order. trimesh has another.
    """
    fans = [(len(polygon), i, polygon) for polygon in polygons for i in range(2, len(polygon))]
    fans.sort(key=lambda fan: fan[:2])
    return [(polygon[0], polygon[i - 1], polygon[i]) for _, i, polygon in fans]


def _gather_corners(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    if not 0 <= faces.min() <= faces.max() < len(vertices):  # NumPy would wrap negative ones
        raise ValueError("a face has an index outside the range of the vertices")
    return vertices[faces]
