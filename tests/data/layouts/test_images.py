import pickle

import numpy as np
import pytest
import torch

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.media import encode, grey, write, zipped
from tests.data.samples import real_data


def blanks(stems):
    return {f"{stem}.png": "" for stem in stems.split()}


def listed(images):
    """Each file's class, and whether it is for training."""
    return {
        file.path.stem: (images.classes[images.y[i]], images.split and i in images.split.train)
        for i, file in enumerate(images.files)
    }


def test_a_folder_and_its_zip_with_mixed_sizes_and_strays(tmp_path):
    files = {"Images/cat/a.JPG": grey(51, 9, 30), "Images/dog/b.tiff": grey(102, 20, 7)}
    strays = ["Images/cat/Thumbs.db", "Images/cat/._a.JPG", "Images/.cache/x.png", "cover.png"]
    strays += ["Images/overview.png", "__MACOSX/Images/cat/a.JPG", "test notes.txt"]
    folder = write(tmp_path / "pets", files | dict.fromkeys(strays, "?"))
    for path in folder, zipped(folder):
        images = pickle.loads(pickle.dumps(load(path)))
        assert (images.name, listed(images)) == ("pets", {"a": ("cat", None), "b": ("dog", None)})
        expected = torch.tensor([0.4, 0.2]).view(2, 1, 1, 1).expand(2, 3, 5, 5)
        torch.testing.assert_close(images.batch(np.array([1, 0]), 5), expected)
    assert load(folder).digest() == images.digest()
    assert load(write(folder, {"Images/cat/a.JPG": grey(52)})).digest() != images.digest()


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, {"set/cat/a.png": "", "elsewhere/b.png": ""})
    (tmp_path / "set/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/cat/again").symlink_to(tmp_path / "set")
    assert load(tmp_path / "set").y.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("files", "split"),
    [
        ("cat/a train/deep/b train/c", [None] * 3),
        ("cat/train/a train/train/b train/test/c", [True, True, False]),
        ("Train/cat/a val/train/b Test/train/c", [True, True, False]),
        ("train/cat/a train/train/b val/train/c test/unlabelled", [True, True, False]),
    ],
)
def test_splits_from_folders(tmp_path, files, split):
    images = load(write(tmp_path, blanks(files)))
    expected = zip(["cat", "train", "train"], split, strict=True)
    assert listed(images) == dict(zip("abc", expected, strict=True))


@pytest.mark.parametrize("kept", [0, 0.1, 0.9])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_corrupt_image_is_named_when_it_is_decoded(tmp_path, format, kept):
    content = encode(np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8), format)
    files = {"cat/a.png": content, "dog/b.png": content[: int(kept * len(content))]}
    images = load(write(tmp_path, files))
    assert images.batch([0], 64).shape == (1, 3, 64, 64)
    for call in images.content_keys, lambda: images.batch([0, 1], 8):
        with pytest.raises(DataError, match=r"dog/b\.png"):
            call()


PLACES = {
    "data/train/a/abbey/1.jpg": "train 0",
    "data/train/b/bar/old town/1.jpg": "train 1",
    "data/train/b/bar/unlisted.jpg": "",
    "data/test/a/abbey/1.jpg": "test 0",
    "imglist_test.txt": "/a/abbey/1.jpg 2\n",
}
TRAIN = "/a/abbey/1.jpg 2\n/b/bar/old town/1.jpg 10\n"


@pytest.mark.parametrize(
    "train",
    [
        TRAIN,
        "\ufeff\n" + TRAIN.replace("\n", " \r\n").strip(),
        TRAIN.replace("/", "\\").replace("g ", "g\t").encode("utf-16"),
        '"./a/abbey/1.jpg",2\n"b/bar/old town/1.jpg",10',
    ],
)
def test_list_files(tmp_path, train):
    folder = write(tmp_path / "places", PLACES | {"imglist_train.txt": train})
    for path in folder, zipped(folder), folder / "imglist_train.txt":
        images = load(path)
        assert [file.read() for file in images.files] == [b"test 0", b"train 0", b"train 1"]
        assert images.y.tolist() == [0, 0, 1]
        assert [part.tolist() for part in images.split] == [[1, 2], [], [0]]
        assert images.names[0].endswith("data/test/a/abbey/1.jpg")
        assert images.classes == ("abbey", "bar/old town")


def test_places365_has_flat_validation_images_and_no_test_labels(tmp_path):
    files = {
        "data_256/a/abbey/a.jpg": "",
        "val_256/b.jpg": "",
        "test_256/c.jpg": "",
        "lists/places365_train_standard.txt": "/a/abbey/a.jpg 0",
        "lists/places365_val.txt": "b.jpg 1",
        "lists/places365_test.txt": "c.jpg",
        "lists/categories_places365.txt": "/a/abbey 0\n/b/bar 1",
    }
    assert listed(load(write(tmp_path, files))) == {
        "a": ("abbey", True),
        "b": ("bar", False),
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (blanks("a b"), "manifest.csv"),
        (blanks("cat/train/a cat/test/b"), "manifest.csv"),
        (blanks("cat/train/a dog/b"), "dog/b.png is in neither"),
        (blanks("train/cat/a test/dog/b misc/c"), "misc/c.png is in neither"),
        (PLACES | {"train.txt": TRAIN + "\n/a/x.jpg 2"}, "line 4: .* no file data/train/a/x"),
        (PLACES | {"train.txt": TRAIN + "/a/abbey/1.jpg two"}, "line 3: expected a path and a"),
        (PLACES | {"train.txt": "data/test/a/abbey/1.jpg 2"}, "line 1: .* also listed at .*test"),
        (PLACES | {"train.txt": "\n"}, "train.txt is empty"),
        (PLACES | {"val.txt": "/a/abbey/1.jpg 2"}, "line 1: .* in data/test/ and in data/train/"),
    ],
)
def test_unclear_folders_and_bad_lists(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        load(write(tmp_path, files))


def test_forked_workers_share_a_zip(tmp_path):
    files = {f"{i % 2}/{i:03}.png": grey(i) for i in range(100)}
    images = load(zipped(write(tmp_path / "set", files)))
    loader = torch.utils.data.DataLoader(
        range(100),
        10,
        num_workers=2,
        collate_fn=lambda ids: images.batch(ids, 1).numpy(),
        multiprocessing_context="fork",
    )
    levels = (255 * np.concatenate(list(loader))[:, 0, 0, 0]).round()
    assert levels.tolist() == [*range(0, 100, 2), *range(1, 100, 2)]


def test_real_uc_merced():
    pytest.importorskip("PIL")
    images = load(real_data("images/UCMerced_LandUse.zip"))
    assert np.bincount(images.y).tolist() == [100] * 21
    assert (images.classes[1], images.split) == ("airplane", None)
    assert torch.equal(*images.batch([101, 102], 64))  # airplane01 and 02 are one picture
