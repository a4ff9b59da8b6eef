import numpy as np
import pytest

from pyg_setpool.data.clouds import holds_clouds, meshes, read_clouds
from pyg_setpool.data.clouds.off import parse_off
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
    "tabs": TETRAHEDRON.replace(" ", " \t"),
    "colours": "COFF\n" + TETRAHEDRON[4:].replace("\n", " 0.5 1 1\n"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("name", list(UNTIDY))
def test_untidy_files(name, encoding):
    vertices, triangles = parse_off("a.off", UNTIDY[name].encode(encoding))
    assert vertices.tolist() == [[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, -3]]
    assert triangles.tolist() == [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]


def test_polygons_become_fans_and_edges_are_dropped():
    text = TETRAHEDRON.replace("3 0 1 2", "4 0 1 2 3").replace("3 0 1 3", "2 0 1")
    assert parse_off("", text.encode())[1].tolist() == [[0, 2, 3], [1, 2, 3], [0, 1, 2], [0, 2, 3]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", " is empty"),
        ("OFF", ", line 1: expected OFF and the numbers"),
        (b"\x89PNG\x00\xff", ", line 1: expected OFF"),
        (TETRAHEDRON[:-8], " is cut short"),
        (TETRAHEDRON[:-3], ", line 10: expected a face"),
        (TETRAHEDRON + "3 0 1 2\n", ", line 11: expected the end"),
        (TETRAHEDRON.replace("4 4 0", "4000000000 4 0"), " is cut short"),
        (TETRAHEDRON.replace("4 4 0", "-4 4 0"), ", line 2: expected OFF"),
        (TETRAHEDRON.replace("4 4 0", "4 0 0"), " has no faces"),
        (TETRAHEDRON.replace("0 2 0", "\n0 2,5 0"), ", line 6: expected three .* '0 2,5 0'"),
        (TETRAHEDRON.replace("0 2 0", "0 nan 0"), ", line 5: expected finite"),
        (TETRAHEDRON.replace("3 0 2 3", "3 0 2 4"), ", line 9: .* from 0 to 3"),
        (TETRAHEDRON.replace("3 0 2 3", "3 0 2 -1"), ", line 9: .* from 0 to 3"),
        (TETRAHEDRON.replace("3 0 2 3", "3 0 2 1.5"), ", line 9: .* from 0 to 3"),
        (TETRAHEDRON.replace("0 2 0", "2 0 0").replace("0 0 -3", "3 0 0"), " has no area"),
    ],
)
def test_a_corrupt_mesh_is_named_and_leaves_no_cache(tmp_path, content, message):
    folder = write(tmp_path / "net", MESHES | {"sofa/test/z.off": content})
    with pytest.raises(DataError, match=f"net/sofa/test/z.off{message}"):
        read_clouds(folder, cache=tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_points_are_even_by_area():
    small, large = [[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 0, 1], [3, 0, 1], [0, 1, 1]]
    triangles = np.array([small, large], float)
    x, y, z = meshes.sample_surface("", triangles, 40_000, np.random.default_rng(0)).T
    reach = x / np.where(z > 0.5, 3, 1) + y  # its square is uniform over a triangle
    assert z.mean() == pytest.approx(0.75, abs=0.01)
    assert min(x.min(), y.min(), 1 - reach.max()) >= 0
    assert np.histogram(reach**2, 4, (0, 1))[0] == pytest.approx([10_000] * 4, rel=0.04)


def test_a_folder_and_its_untidy_zip_agree(tmp_path):
    clouds = read_clouds(write(tmp_path / "Net", MESHES), num_points=50)
    assert (clouds.name, clouds.classes, len(clouds)) == ("Net", ("bed", "sofa"), 4)
    assert clouds.names == ("bed_test", "bed_train", "sofa_test", "sofa_train")
    assert clouds.y.tolist() == [0, 0, 1, 1]
    assert clouds.is_train.tolist() == [False, True, False, True]
    batch = clouds.batch(np.array([3, 0]))
    assert batch.shape == (2, 50, 3)
    assert batch.mean(1).abs().max() < 1e-6
    assert batch.norm(dim=2).amax(1).tolist() == pytest.approx([1, 1])

    strays = dict.fromkeys(["README.txt", "bed/train/._a.off", "__MACOSX/bed/a.off"], "?")
    files = {name.replace(".off", ".OFF"): UNTIDY["CRLF"] for name in MESHES}
    archive = zipped(write(tmp_path / "other", files | strays))
    assert holds_clouds(archive)
    assert read_clouds(archive, num_points=50).digest() == clouds.digest()


def test_the_cache_is_used_and_never_stale(tmp_path, monkeypatch):
    folder, cache = write(tmp_path / "net", MESHES), tmp_path / "cache"
    seen = set()

    def check(**options):
        digest = read_clouds(folder, cache=cache, **options).digest()
        assert digest == read_clouds(folder, **options).digest()
        assert digest not in seen
        seen.add(digest)
        return digest

    check()
    check(seed=1)
    check(num_points=9)
    (folder / "bed/test/bed_test.off").rename(folder / "bed/test/new.off")
    check()
    write(folder, {"bed/test/new.off": TETRAHEDRON.replace("-3", "-4")})  # of the same length
    last = check()

    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert read_clouds(folder, cache=cache).digest() == last
    with pytest.warns(UserWarning, match="without a cache"):
        assert read_clouds(folder, cache=folder / "bed/test/new.off").digest() == last
    monkeypatch.delattr(meshes, "parse_off")
    assert read_clouds(folder, cache=cache).digest() == last


def test_paths_without_clouds(tmp_path):
    assert not holds_clouds(tmp_path)
    with pytest.raises(DataError, match="holds no point clouds"):
        read_clouds(tmp_path)
    with pytest.raises(DataError, match="does not exist"):
        read_clouds(tmp_path / "absent")


def test_real_meshes_are_read_as_trimesh_reads_them():
    folder, trimesh = real_data("pointclouds/modelnet_off"), pytest.importorskip("trimesh")
    assert read_clouds(folder).is_train.sum() == 4
    for file in folder.rglob("*.off"):
        vertices, triangles = parse_off("", file.read_bytes())
        assert np.array_equal(vertices[triangles], trimesh.load(file, process=False).triangles)
