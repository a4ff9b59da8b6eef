import struct

import numpy as np
import pytest
import trimesh
from matplotlib.path import Path
from scipy.spatial.transform import Rotation

from pyg_setpool.data.datasets.clouds import sample_surface
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File, Folder
from pyg_setpool.data.readers import read_example
from pyg_setpool.data.readers.shapes import read_mesh, read_off
from tests.data.media import TETRAHEDRON, write, zipped
from tests.data.samples import real_data

UNTIDY = {
    "clean": TETRAHEDRON,
    "joined header": TETRAHEDRON.replace("OFF\n", "OFF"),
    "one-line header": TETRAHEDRON.replace("OFF\n", "OFF "),
    "no keyword": TETRAHEDRON.replace("OFF\n", ""),
    "no final newline": TETRAHEDRON.strip(),
    "CRLF": TETRAHEDRON.replace("\n", "\r\n"),
    "CR and comments": "# café\r" + TETRAHEDRON.replace("\n", " # note\r\r"),
    "a comment far down": TETRAHEDRON.replace("-3\n", "-3 # OFF\n# faces\n"),
    "minus sign and end-of-file mark": TETRAHEDRON.replace("-", "\u2212") + "\x1a",
    "normals": "NOFF\n" + TETRAHEDRON[4:].replace("\n", " 0 0 1\n"),
    "tabs": TETRAHEDRON.replace(" ", " \t"),
    "colours": "COFF\n" + TETRAHEDRON[4:].replace("\n", " 0.5 1 1\n"),
}
CORNERS = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, -3], [1, 1, 1]])
PENTAGON = np.array([[0, 0, 0], [2, 0, 0], [3, 2, 0], [1, 3, 0], [-1, 2, 0]])
CONCAVE = {  # x, y and the area
    "dart": ([0, 2, 4, 2], [0, 1, 0, 3], 4),
    "U": ([0, 1, 3, 3, 2, 2, 1, 1, 0], [0, 0, 0, 3, 3, 1, 1, 3, 3], 7),
    "bridged hole": ([0, 3, 3, 0, 0, 1, 1, 2, 2, 1], [0, 0, 3, 3, 0, 1, 2, 2, 1, 1], 8),
}
POLYGON_FILES = ["a.off", "a.obj", "relative.obj", "ascii.ply", "binary_little_endian.ply"]
BOX = trimesh.creation.box([1, 2, 4])
SURVEY = np.random.default_rng(0).normal(size=(5, 3)) + np.array([5e5, 5e6, 0])
ROWS = [" ".join(map(str, point)) for point in SURVEY]


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        file = File.at(write(tmp_path, {name: content}) / name)
        shape = read_example(file)
        assert shape.dtype == np.float64
        return shape

    return read


def ply(encoding, views=None, faces=()):
    """Returns SURVEY in doubles. `views` gives each vertex a list of that length, before its z."""
    header = ["ply", f"format {encoding} 1.0", "element vertex 5"]
    header += ["property double x", "property double y"]
    header += ["property list uchar int views"] if views else []
    header += ["property double z", f"element face {len(faces)}"]
    header += ["property list uchar int vertex_indices", "end_header", ""]
    rows = [("3d", point) for point in SURVEY]
    if views:
        pairs = zip(SURVEY, views, strict=True)
        rows = [(f"2dB{n}id", [x, y, n, *range(n), z]) for (x, y, z), n in pairs]
    rows += [(f"B{len(face)}i", [len(face), *face]) for face in faces]
    if encoding == "ascii":
        body = "".join(" ".join(map(str, row)) + "\n" for _, row in rows).encode()
    else:
        order = "<" if "little" in encoding else ">"
        body = b"".join(struct.pack(order + layout, *row) for layout, row in rows)
    return "\n".join(header).encode() + body


@pytest.mark.parametrize("name", list(UNTIDY))
def test_untidy_off_files(read, name):
    expected = CORNERS[[[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]]
    for encoding in "utf-8", "utf-8-sig", "utf-16", "latin-1":
        text = UNTIDY[name].replace("\u2212", "-") if encoding == "latin-1" else UNTIDY[name]
        assert np.array_equal(read("a.off", text.encode(encoding)), expected)


def test_off_polygons_become_fans_in_a_fixed_order_and_edges_are_dropped(read):
    vertices = [" ".join(map(str, corner)) for corner in PENTAGON]
    faces = ["5 0 1 2 3 4", "4 0 1 2 3 255 0 0", "2 0 1", "3\t4 1 0", "4 4 3 2 1", "3 2 3 4"]
    fans = ["410", "234", "012", "432", "023", "421", "012", "023", "034"]
    found = read("a.off", "\n".join(["OFF 5 6 0", *vertices, *faces]))
    assert np.array_equal(found, PENTAGON[[list(map(int, fan)) for fan in fans]])


def mesh(name, vertices, faces):
    """Returns the content of a file with these polygons, in the format that `name` describes."""
    points = [" ".join(map(str, vertex)) for vertex in vertices]
    lists = [" ".join(map(str, [len(face), *face])) for face in faces]
    if name.endswith(".off"):
        return "\n".join([f"OFF {len(points)} {len(faces)} 0", *points, *lists])
    if name.endswith(".obj"):
        first, form = (-len(points), " {}//1") if name == "relative.obj" else (1, " {}")
        lists = ["f" + "".join(form.format(n + first) for n in face) for face in faces]
        return "\r\n".join([*(f"v {point}" for point in points), "vn 0 0 1", *lists])
    header = ["ply", f"format {name[:-4]} 1.0", f"element vertex {len(points)}"]
    header += [f"property double {axis}" for axis in "xyz"]
    header += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header"]
    if name == "ascii.ply":
        return "\n".join([*header, *points, *lists, ""])
    rows = [struct.pack(f"<B{len(face)}i", len(face), *face) for face in faces]
    return b"".join(["\n".join([*header, ""]).encode(), vertices.astype("<f8").tobytes(), *rows])


@pytest.mark.parametrize("name", POLYGON_FILES)
@pytest.mark.parametrize("shape", CONCAVE)
@pytest.mark.parametrize("mixed", [False, True])
def test_concave_faces_are_sampled_on_their_surface(read, name, shape, mixed):
    xs, ys, area = CONCAVE[shape]
    outline, rng = np.column_stack([xs, ys]), np.random.default_rng(0)
    others = [[len(xs), len(xs) + 1, len(xs) + 2]] * mixed  # a triangle of area 1, further right
    flat = np.pad([*outline, [10, 0], [12, 0], [10, 1]], [(0, 0), (0, 1)])
    for start in range(len(xs)):
        turn = Rotation.random(random_state=start).as_matrix() if start % 3 else np.eye(3)
        face = np.roll(range(len(xs)), start)[:: (-1) ** start]
        triangles = read(name, mesh(name, flat @ turn, [face, *others])) @ turn.T
        assert trimesh.triangles.area(triangles).sum() == pytest.approx(area + mixed)
        points = sample_surface(triangles, 200, rng)
        assert (Path(outline).contains_points(points[:, :2]) | (points[:, 0] > 10)).all()
        assert np.abs(points[:, 2]).max() < 1e-9


@pytest.mark.parametrize("name", POLYGON_FILES)
def test_faces_keep_their_fans_where_those_are_right(read, name):
    """One has a corner on an edge, up to rounding, one is warped, and one has no area."""
    vertices = np.array([[0, 0, 0], [1, 1e-6, 0], [2, 0, 0], [0, 2, 0], [2, 2, 1], [3, 0, 0]])
    faces = np.array([[0, 1, 2, 3], [0, 2, 4, 3], [0, 1, 2, 5]])
    second = [0, 2, 3] if name.endswith(".off") else [2, 3, 0]
    expected = vertices[np.concatenate([faces[:, :3], faces[:, second]])]
    assert np.array_equal(read(name, mesh(name, vertices, faces)), expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TETRAHEDRON, "", "does not begin with OFF"),
        (TETRAHEDRON, "OFF", "does not begin with OFF"),
        ("OFF", "\x89PNG\x00\xff", "does not begin with OFF"),
        ("4 4 0", "-4 4 0", "does not begin with OFF"),
        ("4 4 0", "4000000000 4 0", "8 lines for 4000000000 vertices"),
        ("3 1 2 3\n", "", "7 lines for 4 vertices and 4 faces"),
        ("3 1 2 3\n", "3 1 2 3\n3 0 1 2\n", "9 lines for 4 vertices and 4 faces"),
        (TETRAHEDRON, "OFF\n1 0 0\n0 0 0", "no faces"),
        ("3 1 2 3\n", "3 1 2", "fewer corners"),
        ("3 1 2 3", "4000000000 1 2 3", "fewer corners"),
        ("3 1 2 3", "-3 1 2 3", "fewer corners"),
        ("0 2 0", "0 2,5 0", "'2,5'"),
        ("0 2 0", "0 2", ""),
        ("3 0 2 3", "3 0 2 4", "index outside the range"),
        ("3 0 2 3", "3 0 2 -1", "index outside the range"),
        ("3 0 2 3", "3 0 2 1.5", "'1.5'"),
        ("3 0 2 3", "3 0 2 " + "9" * 30, ""),
        ("OFF\n", "OFF BINARY\n\0\x81", "is binary OFF"),
        ("OFF", "4OFF", "three dimensions"),
    ],
)
def test_off_refusals(read, old, new, message):
    with pytest.raises(DataError, match=f"a.off.*{message}"):
        read("a.off", TETRAHEDRON.replace(old, new).encode("latin-1"))


@pytest.mark.parametrize("suffix", ["ply", "obj", "stl", "glb", "off"])
def test_mesh_formats(read, suffix):
    assert np.array_equal(read(f"a.{suffix}", BOX.export(file_type=suffix)), BOX.triangles)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("faces", [("1 2 3", "4 5 6"), ("-3 -2 -1", "-3 -2 -1")])
def test_obj_files_of_several_objects(read, encoding, faces):
    text = "v 0 0 0\nv 1 0 0\nv 0 2 0\nf {}\no b\nv 0 0 -3\nv 1 1 1\nv 0 0 0\nf {}\n".format(*faces)
    assert np.array_equal(read("a.obj", text.encode(encoding)), CORNERS[[[0, 1, 2], [3, 4, 0]]])


def test_gltf_uses_the_buffers_beside_it(tmp_path):
    write(tmp_path / "set/a", BOX.export(file_type="gltf"))
    write(tmp_path / "set/b", trimesh.creation.box().export(file_type="gltf"))
    for path in tmp_path / "set", zipped(tmp_path / "set"):
        first, second = (read_mesh(file) for file in Folder(path).files if file.suffix == ".gltf")
        assert np.array_equal(first, BOX.triangles)
        assert np.ptp(second, axis=(0, 1)).tolist() == [1, 1, 1]


CLOUDS = {
    "text.ply": ply("ascii"),
    "binary.ply": ply("binary_little_endian"),
    "vertices.obj": "".join(f"v {row}\n" for row in ROWS),
    "no faces.off": "\n".join(["OFF", "5 0 0", *ROWS]),
    "cloudcompare.xyz": "//X Y Z\n" + "\n".join(ROWS).replace(" ", ","),
    "plain.xyz": "\n".join(ROWS),
    "counted.pts": "\r\n".join(["5", *ROWS]),
    "normals.txt": "".join(f"{row} 0 0 1\n" for row in ROWS).replace(" ", ","),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_survey_coordinates_keep_every_bit(read, name):
    assert np.array_equal(read(name, CLOUDS[name]), SURVEY)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("views", [None, [2] * 5, [0, 3, 1, 0, 7], [2, 1, 3, 2, 2]])
def test_ply_lists_of_any_length(read, encoding, views):
    assert np.array_equal(read("a.ply", ply(encoding, views)), SURVEY)
    triangles = read("a.ply", ply(encoding, views, [[4, 1, 0], [0, 1, 2, 3]]))
    expected = SURVEY[[[4, 1, 0], [0, 1, 2], [0, 2, 3]]]
    assert np.array_equal(np.sort(triangles, axis=1), np.sort(expected, axis=1))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ply", b"ply\nnonsense", ""),
        ("a.ply", ply("binary_big_endian")[:-1], "shorter than its header"),
        ("a.ply", ply("binary_big_endian") + bytes(24), "longer than its header"),
        ("a.ply", ply("binary_big_endian", [1] * 5, [[0, 1, -1]]), "index outside"),
        ("a.xyz", "1 2 3\n4 5 x\n", "line 2: 'x'"),
        ("a.pts", "//X Y Z\n3\n1 2 3\n1 2 3\n4 5\n", "line 5"),
        ("a.xyz", "1 2\n3 4\n", "x, y and z"),
        ("a.xyz", "", "x, y and z"),
        ("a.xyz", "1\nhelium\nHe 0 0 0\n", "molecule"),
    ],
)
def test_refusals(read, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read(name, content)


def test_modelnet_meshes():
    for path in real_data("pointclouds/modelnet_off").rglob("*.off"):
        lines = path.read_text().removeprefix("OFF").strip().splitlines()
        count = int(lines[0].split()[0])
        vertices, faces = np.loadtxt(lines[1 : count + 1]), np.loadtxt(lines[count + 1 :], int)
        assert np.array_equal(read_off(File.at(path)), vertices[faces[:, 1:]])
