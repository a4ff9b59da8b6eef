import errno
import os
import re

import numpy as np
import pytest

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io import download
from pyg_setpool.data.io.atomic import replacing
from pyg_setpool.data.io.cache import cached
from tests.data.samples import write_zip

OK = b"HTTP/1.0 200 OK\r\n\r\n"
CUT = b"HTTP/1.0 200 OK\r\nContent-Length: 999\r\n\r\nPK\3\4"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def content(tmp_path):
    return write_zip(tmp_path / "served.zip").read_bytes()


@pytest.fixture
def fetch(collection, root):
    def fetch(reply, check=lambda path: path.read_bytes()):
        collection.replies["/TOY.zip"] = reply
        download.download(download.tu_url("TOY"), root / "TOY.zip", check)

    return fetch


@pytest.fixture
def full_disk(monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)


def test_a_cut_download_is_retried_and_appears_only_after_the_check(fetch, root, content):
    checked = []

    def check(path):
        assert not (root / "TOY.zip").exists()
        checked.append((path.name, path.read_bytes()))

    replies = iter([CUT, OK + content[:-30], OK + content])
    fetch(lambda handler: next(replies), check)
    assert checked == [("TOY.zip", content)]
    assert [path.read_bytes() for path in root.iterdir()] == [content]


@pytest.mark.parametrize(
    ("reply", "message", "attempts"),
    [
        (b"HTTP/1.0 404 Not Found\r\n\r\n", "Unknown dataset 'TOY'", 1),
        (b"HTTP/1.0 403 Forbidden\r\n\r\n", "403 Forbidden", 1),
        (b"HTTP/1.0 503 Busy\r\n\r\n", r"503 Busy.*TOY\.zip", 3),
        (b"", "connection failed", 3),
        (CUT, "cut short", 3),
        (OK + b"PK\3\4", "cut short", 3),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nff\r\nPK", "cut short", 3),
        (OK + b"<html>Please sign in</html>", "other than a zip", 1),
    ],
)
def test_a_failure_names_its_cause(fetch, root, collection, reply, message, attempts):
    with pytest.raises(DataError, match=message):
        fetch(reply)
    assert len(collection.requests) == attempts
    assert not list(root.iterdir())


@pytest.mark.parametrize("start", [b"", CUT])
def test_a_stalled_server(fetch, root, monkeypatch, start):
    def stall(handler):
        handler.wfile.write(start)
        return handler.rfile.read()  # returns once the client gives up

    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.02)
    with pytest.raises(DataError, match="sent nothing for"):
        fetch(stall)
    assert not list(root.iterdir())


def test_a_failed_check_names_the_url(fetch, root, content):
    def check(path):
        raise DataError(f"{path} has no graphs.")

    with pytest.raises(DataError, match=r"http://127.*TOY\.zip has no graphs"):
        fetch(OK + content, check)
    assert not list(root.iterdir())


def test_an_unwritable_root(fetch, root, content):
    root.touch()
    with pytest.raises(DataError, match="writable folder as --root"):
        fetch(OK + content)


def test_a_full_disk_stops_a_download(fetch, root, collection, content, full_disk):
    with pytest.raises(DataError, match="is full"):
        fetch(OK + content)
    assert len(collection.requests) == 1
    assert not list(root.iterdir())


def test_a_full_disk_keeps_the_old_file_and_skips_the_cache(tmp_path, full_disk):
    (tmp_path / "old").write_bytes(b"old")
    with pytest.raises(OSError, match=r"No space left.*old'"), replacing(tmp_path / "old") as file:
        file.write(b"new")
    with pytest.warns(UserWarning, match="No space left"):
        assert cached(tmp_path, "key", 2, lambda: [np.ones(1)] * 2).tolist() == [1, 1]
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_cache_file_is_reused(tmp_path):
    cached(tmp_path, "key", 2, lambda: [np.ones(1)] * 2)
    (path,) = tmp_path.iterdir()
    assert re.fullmatch(r"[0-9a-f]{32}\.cache\.npy", path.name)
    assert cached(tmp_path, "key", 2, lambda: [np.zeros(2)]).tolist() == [1, 1]
