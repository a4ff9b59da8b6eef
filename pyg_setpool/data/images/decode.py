"""From the bytes of an image file to upright 8-bit RGB."""

import io
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.io.extras import require

_FORMATS = {  # by Pillow's names
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "PNG": (".png",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm"),
}
SUFFIXES = tuple(suffix for suffixes in _FORMATS.values() for suffix in suffixes)
FULL = (0, 65535)  # black and white, in images of over 8 bits

_BITS, _BANDS = 258, 277  # a TIFF's tags

# Without a handler, it prints a line for each file that is refused.
logging.getLogger("PIL.TiffImagePlugin").addHandler(logging.NullHandler())


def decode(
    place: str, content: bytes, size: int | None = None, levels: tuple[int, int] = FULL
) -> np.ndarray:
    """`[3, H, W]` uint8. With `size`, the largest central square, scaled to that side."""
    pil, ops = _pillow("Image"), _pillow("ImageOps")
    with _opened(place, content) as stored:
        if _is_stack(stored):
            raise _unread(place, f"a TIFF of {stored.n_frames} pages or bands")
        values = _deep(place, content, stored)
        if values is None and stored.mode == "F":
            values, levels = _within(place, np.asarray(ops.exif_transpose(stored)), 0, 1), (0, 1)
        if values is None:
            image = ops.exif_transpose(stored)
        else:  # Pillow would clip these to 0..255
            scaled = (values - levels[0]) * (255 / (levels[1] - levels[0]))
            image = pil.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
            if values.ndim == 3 and stored.mode == "RGBA":
                image.putalpha(ops.exif_transpose(stored).getchannel("A"))
        if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
            # Transparent pixels may hide any colour, so show them as a viewer does.
            image = pil.alpha_composite(pil.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB")
    if size is not None and image.size != (size, size):
        image = ops.fit(image, (size, size), pil.Resampling.BILINEAR)
    return np.array(image).transpose(2, 0, 1)


def deep_values(place: str, content: bytes) -> np.ndarray | None:
    """The integers of an image of over 8 bits, `[H, W]` or `[H, W, 3]`. Others are not decoded."""
    with _opened(place, content) as stored:
        return _deep(place, content, stored)


def _deep(place: str, content: bytes, stored: Any) -> np.ndarray | None:
    upright = _pillow("ImageOps").exif_transpose
    if stored.mode.startswith("I"):
        return _within(place, np.asarray(upright(stored)), -(2**15), FULL[1]).astype(np.int32)
    first: Any = stored.tile[0] if stored.tile else ("", None, 0, "")
    if first[0] == "ppm" and first[3][0] == "RGB" and first[3][1] > 255:
        values = np.frombuffer(content, ">u2", 3 * stored.width * stored.height, first[2])
        scaled = (values * (FULL[1] / first[3][1])).round()  # as Pillow scales grey ones
        return scaled.astype(np.int32).reshape(stored.height, stored.width, 3)
    if first[3] == "LA;16B":  # as four bytes, the first two are the grey
        with _opened(place, content) as twin:
            twin.tile = [first._replace(args="RGBA")]
            parts = np.asarray(upright(twin), np.int32)
        return np.dstack([256 * parts[..., 0] + parts[..., 1]] * 3)
    if not re.search(r"RGB[AX]?;16[BLN]", str(first[3])):
        return None
    # Pillow keeps only the high bytes of colours. In the other byte order, it gives the low ones.
    with _opened(place, content) as twin:
        twin.tile = [_swapped(tile) for tile in twin.tile]
        high, low = (np.asarray(upright(image), np.int32)[..., :3] for image in (stored, twin))
    return 256 * high + low


def _swapped(tile: Any) -> Any:
    mode = tile.args if isinstance(tile.args, str) else tile.args[0]
    big = mode[-1] == "B" or (mode[-1] == "N" and sys.byteorder == "big")
    mode = mode[:-1] + ("L" if big else "B")
    return tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:]))


def _within(place: str, values: np.ndarray, low: int, high: int) -> np.ndarray:
    if not low <= values.min() <= values.max() <= high:
        span = f"from {values.min()} to {values.max()}, beyond {low} to {high}"
        raise _unread(place, f"an image of {values.dtype} values {span}")
    return values


def _is_stack(image: Any) -> bool:
    """Further pages that are smaller are only previews of the first."""
    if image.format != "TIFF" or image.n_frames == 1:
        return False
    size = image.size
    image.seek(1)
    alike = image.size == size
    image.seek(0)
    return alike


def _pillow(module: str) -> Any:
    return require(f"PIL.{module}", "vision", "Reading images")


@contextmanager
def _opened(place: str, content: bytes) -> Iterator[Any]:
    pil = _pillow("Image")
    try:
        with pil.open(io.BytesIO(content), formats=list(_FORMATS)) as image:
            yield image
    except DataError:
        raise
    except Exception as error:  # the decoders report damage through many classes
        unknown = isinstance(error, pil.UnidentifiedImageError)
        if unknown and (name := _other_format(content)):
            raise _unread(place, name) from error
        cause = "it is not an image" if unknown else error
        raise DataError(f"Cannot decode {place}: {cause}. Replace or remove it.") from error


def _other_format(content: bytes) -> str | None:
    if content[4:8] == b"ftyp":
        return "a HEIF or AVIF image"
    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("error")  # of tags that are cut short
        header = content[: 16 if content[2:4] == b"+\0" else 8]
        tags, file = _pillow("TiffImagePlugin").ImageFileDirectory_v2(header), io.BytesIO(content)
        file.seek(tags.next)
        tags.load(file)
        return f"a TIFF of {tags.get(_BANDS, 1)} bands of {np.max(tags[_BITS])} bits"
    return None


def _unread(place: str, what: str) -> DataError:
    return DataError(
        f"{place} is {what}, which is not read. Save it as one grey or RGB image of 8 or 16 bits."
    )
