import pytest

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.samples import write_tu, write_zip

OK = b"HTTP/1.0 200 OK\r\n\r\n"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.mark.parametrize("place", ["root/TOY", "root/TOY/raw", "root/TOY.zip", "TOY"])
def test_a_name_is_found_without_a_download(root, collection, place):
    (root / "TOY" / "raw").mkdir(parents=True)  # as PyG leaves it after a failed download
    (write_zip if place.endswith(".zip") else write_tu)(root.parent / place)
    assert len(load("TOY", root)) == 3
    assert collection.requests == []


@pytest.mark.parametrize("source", ["TOY.zip", "./TOY", "my data", "../TOY"])
def test_a_missing_path_is_not_downloaded(root, collection, source):
    with pytest.raises(DataError, match="does not exist"):
        load(source, root)
    assert collection.requests == []


def test_a_failed_download_leaves_nothing_and_the_next_is_kept(root, collection):
    collection.replies["/TOY.zip"] = OK + b"<html>Please sign in</html>"
    with pytest.raises(DataError, match="zip"):
        load("TOY", root)
    assert list(root.iterdir()) == []

    collection.replies["/TOY.zip"] = OK + write_zip(root.parent / "served.zip").read_bytes()
    assert len(load("TOY", root)) == len(load("TOY", root)) == 3
    assert list(root.iterdir()) == [root / "TOY.zip"]
    assert len(collection.requests) == 2
