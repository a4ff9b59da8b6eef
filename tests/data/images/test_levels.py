import struct
import zlib

import numpy as np
import pytest

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.images import read_images
from tests.data.media import encode, write

RAMP = np.linspace(0, 1, 64 * 64).reshape(64, 64)


def colour_png(values, form=2):
    """Pillow cannot write 16-bit colour, nor grey with alpha, which is form 4."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *values.shape[1::-1], 16, form, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def tiff(values, deflate=False):
    (height, width, bands), data = values.shape, values.astype("<u2").tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2 if bands == 3 else 1}
    tags |= {273: 8, 277: bands, 278: height, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    return header + data + struct.pack("<H", len(tags)) + entries + bytes(4)


WRITERS = {
    "grey.png": lambda values: encode(values.astype(np.uint16)),
    "grey.tif": lambda values: encode(values.astype(np.uint16), "TIFF"),
    "colour.png": lambda values: colour_png(np.dstack([values] * 3)),
    "alpha.png": lambda values: colour_png(np.dstack([values, 0 * values + 65535]), 4),
    "colour.ppm": lambda values: (
        b"P6 64 64 65535\n" + np.dstack([values] * 3).astype(">u2").tobytes()
    ),
    "colour.tif": lambda values: tiff(np.dstack([values] * 3)),
    "deflated.tif": lambda values: tiff(np.dstack([values] * 3), deflate=True),
}


def read(folder, name, bright, dim):
    pytest.importorskip("PIL")
    files = {f"a/{name}": WRITERS[name](bright.round()), f"b/{name}": WRITERS[name](dim.round())}
    return read_images(Source(write(folder, files)))


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
def test_one_scale_keeps_the_contrast_within_and_between_images(tmp_path, name, white):
    batch = read(tmp_path, name, RAMP * white, RAMP * white / 4).batch([0, 1], 64)
    np.testing.assert_allclose(batch[:, 1], [RAMP, RAMP / 4], atol=1.1 / 255)


def test_a_hot_pixel_and_an_offset_cost_no_contrast(tmp_path):
    hot = RAMP * 1023
    hot[0, 0] = 60000
    assert read(tmp_path, "grey.png", hot, RAMP).reading["levels"] == (0, 1023)
    hot[:8] = 65535  # no data
    assert read(tmp_path, "grey.png", hot, RAMP).reading["levels"] == (0, 1023)
    batch = read(tmp_path, "grey.png", 32000 + RAMP * 900, 32000 + RAMP * 450).batch([0, 1], 64)
    np.testing.assert_allclose(batch[:, 0], [RAMP, RAMP / 2], atol=0.01)


def test_only_another_scale_changes_the_hash(tmp_path):
    for white, changed in (65535, False), (4095, True):
        images = read(tmp_path, "grey.png", RAMP * white, RAMP)
        as_before = read(tmp_path, "grey.png", RAMP * white, RAMP)
        as_before.reading["levels"] = (0, 65535)
        assert (images.digest() != as_before.digest()) == changed


def pages():
    page = pytest.importorskip("PIL.Image").new("L", (4, 4))
    return encode(np.zeros((4, 4), np.uint8), "TIFF", save_all=True, append_images=[page] * 2)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (lambda: tiff(np.zeros((4, 4, 13))), "a TIFF of 13 bands of 16 bits"),
        (pages, "a TIFF of 3 pages"),
        (lambda: b"\0\0\0\x18ftypheic" + bytes(20), "a HEIF or AVIF image"),
        (lambda: encode(np.float32([[0, 7]]), "TIFF"), "an image of float32 values from 0.0 to 7"),
    ],
)
def test_a_valid_image_that_is_not_read_is_not_called_damaged(tmp_path, capfd, content, name):
    pytest.importorskip("PIL")
    images = read_images(Source(write(tmp_path, {"a/1.tif": content(), "b/1.tif": content()})))
    with pytest.raises(DataError, match=f"1.tif is {name}.*, which is not read"):
        images.check()
    assert capfd.readouterr().err == ""
