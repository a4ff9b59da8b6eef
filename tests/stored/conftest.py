import hashlib
import tarfile

import pytest

from tests.bench.conftest import epochs  # noqa: F401
from tests.data.media import write
from tests.stored.write import FOLDER

# Oldest first, each with the start of its SHA-256. `write.py` says how to add one.
ARCHIVES = {
    "0.1.0": "7dc589eaa376e305",
    "states-2": "f3fb4520e2da1c0b",
    "bags": "6d3ceac92b94f6d0",
    "0.2.0": "51ce090296a3be30",
    "0.3.0.dev0": "94d2bb3c015583b5",
    "runs-3": "9c44e95382f823ff",
    "0.3.0": "986d773eb8d40095",
}
# Runs only, which have tests of their own.
RUN_ARCHIVES = {"pools-0.2.0": "f29d17fb354d953e"}


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def unpack(name):
        path = FOLDER / f"{name}.tar.xz"
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        expected = (ARCHIVES | RUN_ARCHIVES)[name]
        assert digest == expected, f"Restore {path.name}, and add a new archive instead"
        with tarfile.open(path) as tar:
            write(tmp_path, {entry.name: tar.extractfile(entry).read() for entry in tar})
        monkeypatch.chdir(tmp_path)
        return tmp_path

    return unpack


@pytest.fixture(params=list(ARCHIVES))
def archive(request, unpack):
    """Each archive in turn, as the working directory."""
    return unpack(request.param)


@pytest.fixture
def newest(unpack):
    return unpack(list(ARCHIVES)[-1])
