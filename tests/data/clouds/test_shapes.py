import numpy as np
import pytest

from pyg_setpool.data.clouds import count_clouds, read_clouds, shapes
from pyg_setpool.data.clouds.off import read_off
from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from tests.data.media import TETRAHEDRON, write, zipped
from tests.data.samples import real_data

MESHES = {
    f"{label}/{split}/{label}_{split}.off": TETRAHEDRON
    for label in ("bed", "sofa")
    for split in ("train", "test")
}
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


@pytest.fixture
def read(tmp_path):
    return lambda path, root=tmp_path: read_clouds(Source(path, root))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("name", list(UNTIDY))
def test_untidy_files(name, encoding):
    text = UNTIDY[name].replace("\u2212", "-") if encoding == "latin-1" else UNTIDY[name]
    expected = CORNERS[[[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]]
    assert np.array_equal(read_off(text.encode(encoding)), expected)


def test_polygons_become_fans_in_a_fixed_order_and_edges_are_dropped():
    vertices = [" ".join(map(str, corner)) for corner in CORNERS]
    faces = ["5 0 1 2 3 4", "4 0 1 2 3 255 0 0", "2 0 1", "3\t4 1 0", "4 4 3 2 1", "3 2 3 4"]
    fans = ["410", "234", "012", "432", "023", "421", "012", "023", "034"]
    found = read_off("\n".join(["OFF 5 6 0", *vertices, *faces]).encode())
    assert np.array_equal(found, CORNERS[[list(map(int, fan)) for fan in fans]])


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
        ("3 1 2 3\n", "3 1 2", "as many corners"),
        ("3 1 2 3", "4000000000 1 2 3", "as many corners"),
        ("3 1 2 3", "-3 1 2 3", "as many corners"),
        ("0 2 0", "0 2,5 0", "'2,5'"),
        ("0 2 0", "0 2", "three coordinates"),
        ("0 2 0", "0 nan 0", "not a finite"),
        ("3 0 2 3", "3 0 2 4", "index outside the range"),
        ("3 0 2 3", "3 0 2 -1", "index outside the range"),
        ("3 0 2 3", "3 0 2 1.5", "'1.5'"),
        ("3 0 2 3", "3 0 2 " + "9" * 30, "vertex numbers"),
        ("0 2 0\n0 0 -3", "2 0 0\n3 0 0", "no area"),
    ],
)
def test_a_corrupt_mesh_is_named_and_leaves_no_cache(tmp_path, read, old, new, message):
    files = MESHES | {"sofa/test/z.off": TETRAHEDRON.replace(old, new).encode("latin-1")}
    with pytest.raises(DataError, match=f"net/sofa/test/z.off .*{message}.*Replace or remove"):
        read(write(tmp_path / "net", files))
    assert not list((tmp_path / "cache").iterdir())


def test_points_are_even_by_area():
    small, large = [[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 0, 1], [3, 0, 1], [0, 1, 1]]
    triangles = np.array([small, large], float)
    x, y, z = shapes.sample_surface(triangles, 40_000, np.random.default_rng(0)).T
    reach = x / np.where(z > 0.5, 3, 1) + y  # its square is uniform over a triangle
    assert z.mean() == pytest.approx(0.75, abs=0.01)
    assert min(x.min(), y.min(), 1 - reach.max()) >= 0
    assert np.histogram(reach**2, 4, (0, 1))[0] == pytest.approx([10_000] * 4, rel=0.04)


def test_a_folder_and_its_untidy_zip_agree(tmp_path, read):
    clouds = read(write(tmp_path / "Net", MESHES))
    assert (clouds.name, clouds.classes, len(clouds)) == ("Net", ("bed", "sofa"), 4)
    assert clouds.names == ("bed_test", "bed_train", "sofa_test", "sofa_train")
    assert clouds.y.tolist() == [0, 0, 1, 1]
    assert [part.tolist() for part in clouds.split] == [[1, 3], [], [0, 2]]
    batch = clouds.batch(np.array([3, 0]))
    assert batch.shape == (2, 2048, 3)
    assert batch.mean(1).abs().max() < 1e-6
    assert batch.norm(dim=2).amax(1).tolist() == pytest.approx([1, 1])

    strays = dict.fromkeys(["README.txt", "bed/train/._a.off", "__MACOSX/bed/a.off"], "?")
    files = {name.replace(".off", ".OFF"): UNTIDY["CRLF"] for name in MESHES}
    archive = zipped(write(tmp_path / "other", files | strays))
    assert count_clouds(archive)
    assert read(archive, tmp_path / "fresh").digest() == clouds.digest()


def test_the_cache_is_used_and_never_stale(tmp_path, read, monkeypatch):
    folder, seen = write(tmp_path / "net", MESHES), set()

    def check():
        digest = read(folder).digest()
        assert digest == read(folder, tmp_path / f"fresh{len(seen)}").digest()
        assert digest not in seen
        seen.add(digest)
        return digest

    check()
    (folder / "bed/test/bed_test.off").rename(folder / "bed/test/new.off")
    check()
    write(folder, {"bed/test/new.off": TETRAHEDRON.replace("-3", "-4")})  # of the same length
    last = check()

    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert read(folder).digest() == last
    with pytest.warns(UserWarning, match="without a cache"):
        assert read(folder, folder / "bed/test/new.off").digest() == last
    monkeypatch.delattr(shapes, "read_off")
    assert read(folder).digest() == last


@pytest.mark.parametrize(("name", "message"), [("", "holds no point"), ("gone", "does not exist")])
def test_paths_without_clouds(tmp_path, read, name, message):
    assert not count_clouds(tmp_path / name)
    with pytest.raises(DataError, match=message):
        read(tmp_path / name)


def test_real_meshes(read):
    folder = real_data("pointclouds/modelnet_off")
    assert len(read(folder).split.train) == 4
    for file in folder.rglob("*.off"):
        lines = file.read_text().removeprefix("OFF").strip().splitlines()
        count = int(lines[0].split()[0])
        vertices, faces = np.loadtxt(lines[1 : count + 1]), np.loadtxt(lines[count + 1 :], int)
        assert np.array_equal(read_off(file.read_bytes()), vertices[faces[:, 1:]])
