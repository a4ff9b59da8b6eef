"""Meshes and point clouds, as float64 triangles `[T, 3 corners, 3]` or points `[N, 3]`."""

import io
import re
import struct
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from pyg_setpool.data.errors import DataError, reading
from pyg_setpool.data.io.files import File, decode
from pyg_setpool.data.readers.table import Table

# ModelNet often joins the counts to the keyword, as in OFF700 664 0.
_OFF_HEADER = re.compile(r"(?:(?:ST)?C?N?OFF)?\s*(\d+)[^\S\n]+(\d+)(?!\S).*", re.IGNORECASE)
_SHORT_FACE = "a face lists fewer corners than it announces"
_OBJ_POLYGON = re.compile(r"(?m)^f([ \t]+[-\d/]+){4}")
_NEGLIGIBLE_AREA = 1e-4  # as a share of the mesh. Rounding makes straight edges slightly concave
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
        if not faces or not all(face.startswith("3 ") for face in faces):
            polygons = list(map(_parse_off_face, faces))
            if all(len(polygon) < 3 for polygon in polygons):
                raise ValueError("it has no faces, so no surface to sample")
            return _triangulate(np.loadtxt(vertices, usecols=range(3), ndmin=2), polygons)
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
    text = ""
    if file.suffix == ".obj":
        # trimesh skips a vertex after a byte-order mark, and counts negative indices from the
        # last vertex of the whole file.
        text = decode(content).replace("\\\n", " ")
        if 0 <= text.find("\nf -") < text.rfind("\nv "):
            return _triangulate(*_obj_polygons(text))
        content = text.encode()
    scene: Any = trimesh.load(io.BytesIO(content), file.suffix[1:], force="scene", **options)
    geometries = scene.dump()
    meshes = [geometry.triangles for geometry in geometries if len(getattr(geometry, "faces", ()))]
    clouds = [geometry.vertices for geometry in geometries]
    shape = np.concatenate(meshes or clouds or [np.empty((0, 3))], dtype=np.float64)
    # trimesh splits concave faces into fans too, so the faces are needed as they were written.
    if meshes and _OBJ_POLYGON.search(text):
        return _triangulate(*_obj_polygons(text), fans=shape)
    if meshes and file.suffix == ".ply":
        elements = geometries[0].metadata["_ply_raw"]
        if len(shape) != elements["face"]["length"]:
            return _triangulate(*_ply_polygons(elements), fans=shape)
    return shape


def _obj_polygons(text: str) -> tuple[np.ndarray, list[list[int]]]:
    points, polygons = [], []
    for keyword, values in re.findall(r"(?m)^([vf])[ \t]+([^#\n]*)", text):
        if keyword == "v":
            points.append(values.split()[:3])
        else:  # negative indices count back from the latest vertex
            indices = [int(corner.partition("/")[0]) for corner in values.split()]
            polygons.append([n + len(points) if n < 0 else n - 1 for n in indices])
    return np.array(points, np.float64), polygons


def _ply_polygons(elements: dict[str, Any]) -> tuple[np.ndarray, Any]:
    """trimesh holds the rows of a text file in dictionaries, and others in structured arrays."""
    vertices = np.column_stack([elements["vertex"]["data"][axis] for axis in "xyz"])
    names = list(elements["face"]["properties"])
    name = next((name for name in names if name in ("vertex_indices", "vertex_index")), names[0])
    lists = elements["face"]["data"][name]
    return vertices.astype(np.float64), lists["f1"] if lists.dtype.names else lists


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
    vertices = np.array(points, np.float64)
    return _triangulate(vertices, polygons) if any(len(p) > 2 for p in polygons) else vertices


def _parse_off_face(line: str) -> list[str]:
    count, *corners = line.split()
    if not 0 <= int(count) <= len(corners):
        raise ValueError(_SHORT_FACE)
    return corners[: int(count)]  # a colour may follow


@np.errstate(all="ignore")  # coordinates that are not finite are refused later
def _triangulate(
    vertices: np.ndarray, polygons: Iterable[Sequence[Any]], fans: np.ndarray | None = None
) -> np.ndarray:
    """Splits polygons into fans of triangles, except those whose fans fold over their outline.

    The sampled points, and so the hashes of stored runs, depend on the order of the triangles.
    trimesh has another, so its `fans` are returned if they are right.
    """
    parts, area, folded_area = [], 0.0, 0.0
    concave: list[tuple[np.ndarray, np.ndarray]] = []
    for size, faces in groupby(sorted((p for p in polygons if len(p) > 2), key=len), len):
        corners = _gather_corners(vertices, np.array(list(faces), np.int64))  # [faces, size, 3]
        fan = corners[:, [(0, n - 1, n) for n in range(2, size)]].swapaxes(0, 1)
        normals = np.cross(fan[:, :, 1] - fan[:, :, 0], fan[:, :, 2] - fan[:, :, 0])
        areas, normal = np.linalg.norm(normals, axis=2), normals.sum(axis=0)
        # [size - 2, faces]. A folded triangle faces backwards, and one of a warped face sideways.
        folded = (normals * normal).sum(axis=2) < -0.5 * areas * np.linalg.norm(normal, axis=1)
        area, folded_area = area + areas.sum(), folded_area + areas[folded].sum()
        is_concave = folded.any(axis=0)
        parts.append((fan, is_concave))
        concave += zip(corners[is_concave], normal[is_concave], strict=True)
    if folded_area > _NEGLIGIBLE_AREA * area:
        convex = [fan[:, ~is_concave].reshape(-1, 3, 3) for fan, is_concave in parts]
        return np.concatenate([*convex, *(_split_concave(*polygon) for polygon in concave)])
    return np.concatenate([fan.reshape(-1, 3, 3) for fan, _ in parts]) if fans is None else fans


def _split_concave(corners: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Cuts a polygon into strips at the height of each corner, and halves the trapezoids in them.

    trimesh's own triangulation needs shapely and a further package.
    """
    x, y = np.abs(normal).argsort()[:2]  # the plane in which the polygon is largest
    steps, heights = np.roll(corners, -1, axis=0) - corners, np.unique(corners[:, y])
    is_below = corners[:, y] <= heights[:, None]
    strip, edge = np.nonzero(is_below != np.roll(is_below, -1, axis=1))
    start, step = corners[edge], steps[edge]
    shares = (heights[[strip, strip + 1]] - start[:, y]) / step[:, y]
    sides = start + shares[..., None] * step  # [bottom and top, edges in strips, 3]
    # From left to right, the edges in a strip enter and leave the polygon in turn.
    sides = sides[:, np.lexsort((sides[..., x].sum(axis=0), strip))]
    trapezoids = sides.swapaxes(0, 1).reshape(-1, 4, 3)
    return trapezoids[:, [(0, 2, 3), (0, 3, 1)]].reshape(-1, 3, 3)


def _gather_corners(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    if not 0 <= faces.min() <= faces.max() < len(vertices):  # NumPy would wrap negative ones
        raise ValueError("a face has an index outside the range of the vertices")
    return vertices[faces]
