import gzip
import pickle
import struct
import tracemalloc
import zipfile

import pytest

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import LIMIT_VARIABLE, File, Folder
from tests.data.helpers import load
from tests.data.samples import assert_toy, write_zip

NAME, BIG = "a.txt", 64 * 10**6


def restate_size(path, size):
    """Change the unpacked size that the zip's directory gives for its last member."""
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, size)
    path.write_bytes(content)
    return path


def peak_of_refusal(read, message):
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=message):
            read()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("prefix", ["../", "a/../../", "{}/"])
def test_a_zip_writes_nowhere(tmp_path, prefix):
    (tmp_path / "in").mkdir()
    path = write_zip(tmp_path / "in" / "TOY.zip", prefix.format(tmp_path))
    assert_toy(load(path, tmp_path / "in"))
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]


def test_a_zip_beyond_the_limit_is_refused_until_it_is_raised(tmp_path, monkeypatch):
    monkeypatch.delenv(LIMIT_VARIABLE, raising=False)
    path = restate_size(write_zip(tmp_path / "TOY.zip"), 3 * 10**9)
    with pytest.raises(DataError, match=rf"TOY\.zip unpacks beyond .* 2 GB.*{LIMIT_VARIABLE}"):
        load(path)
    monkeypatch.setenv(LIMIT_VARIABLE, "3.5")
    with pytest.raises(DataError, match=r"labels\.txt unpacks beyond .* 0\.875 GB.* more than 12"):
        load(path, features="both")  # text gets a quarter of the limit
    monkeypatch.setenv(LIMIT_VARIABLE, "12.5")
    assert_toy(load(path))
    monkeypatch.setenv(LIMIT_VARIABLE, "lots")
    with pytest.raises(DataError, match=r"'lots'\. Set it to a number"):
        load(path)


def test_a_header_that_understates_the_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(NAME, bytes(BIG))
    folder = Folder(restate_size(tmp_path / "a.zip", 10))
    assert peak_of_refusal(lambda: File(folder, NAME).read(), "Bad CRC") < BIG / 10


def test_gzip_files_share_the_limit_whatever_their_trailers_say(tmp_path, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "0.006")
    million = gzip.compress(bytes(10**6))
    for name, content in {
        "a": million,
        "b": million,
        "c": million * 64 + gzip.compress(b""),
    }.items():
        (tmp_path / f"{name}.gz").write_bytes(content)
    folder = Folder(tmp_path)
    assert peak_of_refusal(File(Folder(tmp_path), "c.gz").text, "beyond") < BIG / 10
    assert File(folder, "a.gz").text() == "\0" * 10**6
    with pytest.raises(DataError, match=r"b\.gz unpacks beyond"):
        File(folder, "b.gz").text()


def test_lzma_is_read_and_bzip2_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.txt", b"12" * 5000, zipfile.ZIP_LZMA)
        archive.writestr("b.txt", b"12", zipfile.ZIP_BZIP2)
    folder = pickle.loads(pickle.dumps(Folder(tmp_path / "a.zip")))  # as a worker would get it
    assert File(folder, NAME).read() == b"12" * 5000
    with pytest.raises(DataError, match=r"bzip2.*Unpack"):
        File(folder, "b.txt").read()
