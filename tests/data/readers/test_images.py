import struct
import zlib

import numpy as np
import pytest

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.files import File
from pyg_setpool.data.readers.images import FULL_RANGE, has_wide_integers, read_image, to_rgb
from tests.data.media import encode, write

Image = pytest.importorskip("PIL.Image")

LEVELS = np.uint8([[0, 51, 102], [153, 204, 255]]).repeat(8, 0).repeat(8, 1)
COLOURS = np.stack([LEVELS, 255 - LEVELS, LEVELS[::-1]], axis=2)
WIDE = np.random.default_rng(0).integers(2**16, size=(4, 6, 4), dtype=np.uint16)


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = File.at(write(tmp_path, {"a.img": content}) / "a.img")
        values = read_image(file)
        assert has_wide_integers(file) == (values.dtype == np.int32)
        return values

    return read


def png(values):
    """Returns a 16-bit PNG. Pillow writes only grey ones."""

    def chunk(kind, data):
        checksum = struct.pack(">I", zlib.crc32(kind + data))
        return struct.pack(">I", len(data)) + kind + data + checksum

    height, width, bands = values.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[bands]
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0))
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def tiff(values, deflate=False, orientation=1):
    (height, width, bands), data = values.shape, values.astype("<u2").tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2 if bands == 3 else 1}
    tags |= {273: 8, 274: orientation, 277: bands, 278: height, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    return header + data + struct.pack("<H", len(tags)) + entries + bytes(4)


def planar_tiff(values):
    encode_tiff = pytest.importorskip("imagecodecs").tiff_encode
    planes = values.transpose(2, 0, 1).copy()
    return bytes(encode_tiff(planes, photometric="rgb", planarconfig="separate"))


def pages(size):
    others = [Image.new("L", size)] * 2
    return encode(LEVELS, "TIFF", save_all=True, append_images=others)


@pytest.mark.parametrize(
    ("pixels", "format", "mode", "channels"),
    [
        *[(COLOURS, format, None, 3) for format in ("PNG", "TIFF", "BMP", "GIF", "PPM")],
        (COLOURS, "PNG", "RGBA", 4),
        (COLOURS, "PNG", "P", 3),
        (COLOURS, "TIFF", "CMYK", 3),
        (COLOURS, "JPEG", "CMYK", 3),
        (LEVELS, "PNG", "L", 1),
        (LEVELS, "PNG", "LA", 2),
        (LEVELS // 128 * 255, "PNG", "1", 1),
        *[(LEVELS.astype(np.uint16) * 257, format, None, 1) for format in ("PNG", "TIFF", "PPM")],
        (LEVELS.astype(np.float32) / 255, "TIFF", None, 1),
    ],
)
def test_every_mode_gives_the_same_rgb(read, pixels, format, mode, channels):
    values = read(encode(pixels, format, mode))
    assert values.shape == (16, 24, channels)
    assert values.dtype == (np.int32 if pixels.dtype == np.uint16 else pixels.dtype)
    expected = COLOURS if pixels.ndim == 3 else np.dstack([pixels if mode else LEVELS] * 3)
    found = to_rgb(values, FULL_RANGE).transpose(1, 2, 0).astype(int)
    np.testing.assert_allclose(found, expected, atol=3 if format == "JPEG" else 0)


@pytest.mark.parametrize(
    "content",
    [
        lambda: encode(np.uint8([[[9, 9, 9, 0], [9, 9, 9, 255]]])),
        lambda: encode(np.uint8([[7, 9]]), transparency=7),
        lambda: encode(np.uint8([[7, 9]]), "GIF", transparency=7),
        lambda: png(257 * np.array([[[9, 0], [9, 255]]])),
        lambda: png(257 * np.array([[[9, 9, 9, 0], [9, 9, 9, 255]]])),
    ],
)
def test_transparent_pixels_are_white(read, content):
    assert to_rgb(read(content()), FULL_RANGE).tolist() == [[[255, 9]]] * 3


def test_levels_scale_and_clip_and_a_size_crops_the_centre():
    values = np.int32([[[-200], [-100], [20], [410], [9000]]])
    assert to_rgb(values, (-100, 410))[0].tolist() == [[0, 0, 60, 255, 255]]
    assert np.array_equal(to_rgb(LEVELS[..., None], (0, 9), 16)[0], LEVELS[:, 4:20])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_exif_rotation(read, format):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    found = read(encode(np.rot90(LEVELS), format, exif=exif))[..., 0]
    np.testing.assert_allclose(found.astype(int), LEVELS, atol=2)


@pytest.mark.parametrize(
    "writer",
    [
        png,
        tiff,
        planar_tiff,
        lambda values: tiff(values, deflate=True),
        lambda values: tiff(np.rot90(values), orientation=6),
        lambda values: b"P6 6 4 65535\n" + values.astype(">u2").tobytes(),
    ],
)
def test_16_bit_colour_keeps_every_bit(read, writer):
    assert np.array_equal(read(writer(WIDE[..., :3])), WIDE[..., :3])


def test_16_bit_alpha_runs_to_255(read):
    assert np.array_equal(read(png(WIDE)), WIDE >> [0, 0, 0, 8])
    assert np.array_equal(read(png(WIDE[..., :2])), WIDE[..., [0, 0, 0, 1]] >> [0, 0, 0, 8])


def test_smaller_tiff_pages_are_previews(read):
    assert np.array_equal(read(pages((6, 4)))[..., 0], LEVELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: tiff(np.zeros((4, 4, 13))), "13 bands of 16 bits"),
        (lambda: pages((24, 16)), "3 pages"),
        (lambda: b"\0\0\0\x18ftypheic" + bytes(20), "HEIF"),
        (lambda: encode(np.float32([[0, 7]]), "TIFF"), "float32 values from 0.0 to 7"),
        (lambda: encode(np.int32([[0, 70000]]), "TIFF"), "int32 values from 0 to 70000"),
    ],
)
def test_unsupported_images_are_refused_by_name(read, capfd, content, message):
    with pytest.raises(DataError, match=f"a.img.*{message}"):
        read(content())
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("share", [0, 0.1, 0.9])
def test_a_truncated_image_is_named(read, share):
    noise = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    for content in encode(noise, "JPEG"), encode(noise), png(noise):
        with pytest.raises(DataError, match=r"a\.img"):
            read(content[: int(share * len(content))])
