"""Image files, read with Pillow. imagecodecs reads 16-bit colour, which Pillow cuts to 8 bits."""

import io
import logging
from typing import Any

import numpy as np

from pyg_setpool.data.errors import DataError, reading
from pyg_setpool.data.io.extras import require
from pyg_setpool.data.io.files import File

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")  # by Pillow's names
FULL_RANGE = (0, 65535)  # black and white, in images of over 8 bits

# TIFF and Exif tags.
_BITS, _ORIENTATION, _BANDS, _PLANAR, _EXTRA_BANDS = 258, 274, 277, 284, 338

# Without a handler, Pillow prints a line for each TIFF that it refuses.
logging.getLogger("PIL.TiffImagePlugin").addHandler(logging.NullHandler())


def read_image(file: File) -> np.ndarray:
    """Returns the upright image as `[H, W, C]`: grey or RGB, followed by any alpha.

    The values are uint8, int32 from -2**15 to 65535, or float32 from 0 to 1. Alpha always runs
    from 0 to 255.
    """
    content = file.read()
    with reading(file), _open(file, content) as image:
        if _is_16_bit_colour(image, content):
            return _read_16_bit_colour(image, content)
        image = _import("PIL.ImageOps").exif_transpose(image)
        if image.mode == "F":
            return _check_range(file, image, 0, 1)
        if image.mode.startswith("I"):
            return _check_range(file, image, -(2**15), FULL_RANGE[1]).astype(np.int32)
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        return np.atleast_3d(image.convert(f"{mode}A" if image.has_transparency_data else mode))


def has_wide_integers(file: File) -> bool:
    """Returns whether `read_image` gives int32, without decoding the pixels."""
    content = file.read()
    with reading(file), _open(file, content) as image:
        return image.mode.startswith("I") or _is_16_bit_colour(image, content)


def to_rgb(values: np.ndarray, levels: tuple[int, int], size: int | None = None) -> np.ndarray:
    """Converts the result of `read_image` to uint8 `[3, H, W]`, with transparency on white.

    Args:
        values: The image.
        levels: The values of black and white, if the image is int32.
        size: If given, the largest central square is scaled to this side.
    """
    pillow = _import("PIL.Image")
    has_alpha = values.shape[2] in (2, 4)
    if values.dtype != np.uint8:
        black, white = (0, 1) if values.dtype == np.float32 else levels
        scaled = (values - black) * (255 / (white - black))
        if has_alpha:
            scaled[..., -1] = values[..., -1]
        values = scaled.round().clip(0, 255).astype(np.uint8)
    image = pillow.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    if has_alpha:  # transparent pixels may hide any colour
        background = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(background, image.convert("RGBA"))
    image = image.convert("RGB")
    if size is not None and image.size != (size, size):
        image = _import("PIL.ImageOps").fit(image, (size, size), pillow.Resampling.BILINEAR)
    return np.array(image).transpose(2, 0, 1)


def _open(file: File, content: bytes) -> Any:
    """Opens the image lazily. Multi-band and multi-page TIFFs are refused by name."""
    pillow = _import("PIL.Image")
    try:
        image = pillow.open(io.BytesIO(content), formats=_FORMATS)
    except pillow.UnidentifiedImageError as error:  # which gives no reason
        if _BITS in (tags := _read_tiff_tags(content)):
            description = f"a TIFF of {tags.get(_BANDS, 1)} bands of {np.max(tags[_BITS])} bits"
            raise _unsupported(file, description) from error
        raise DataError(
            f"Cannot identify {file} as {', '.join(_FORMATS)}. "
            "If it is an image in another format, such as HEIF or AVIF, convert it."
        ) from error
    if image.format == "TIFF" and image.n_frames > 1:
        size = image.size
        image.seek(1)
        if image.size == size:  # a smaller page is only a preview
            raise _unsupported(file, f"a TIFF of {image.n_frames} pages")
        image.seek(0)
    return image


def _is_16_bit_colour(image: Any, content: bytes) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "PNG":
        return content[24] == 16  # the bit depth in the header
    if image.format == "TIFF":  # premultiplied alpha is left to Pillow, which undoes it
        return image.tag_v2[_BITS][0] == 16 and image.tag_v2.get(_EXTRA_BANDS) != (1,)
    return content.startswith(b"P6") and _ppm_maximum(image) > 255


def _read_16_bit_colour(image: Any, content: bytes) -> np.ndarray:
    if image.format == "PPM":  # which imagecodecs does not read
        shape = image.height, image.width, 3
        values = np.frombuffer(content, ">u2", np.prod(shape), image.tile[0].offset).reshape(shape)
        scale = FULL_RANGE[1] / _ppm_maximum(image)  # as Pillow scales grey PPM files
        return (values * scale).round().astype(np.int32)
    if image.format == "PNG":
        values = _import("imagecodecs").png_decode(content)
    else:
        values = _import("imagecodecs").tiff_decode(content)
        if image.tag_v2.get(_PLANAR) == 2:
            values = np.moveaxis(values, 0, -1)
    bands = [values[..., n] for n in ((0, 0, 0) if values.shape[2] == 2 else (0, 1, 2))]
    if image.mode == "RGBA":
        bands.append(values[..., 1 if values.shape[2] == 2 else 3] >> 8)
    orientation = image.getexif().get(_ORIENTATION, 1)
    return np.dstack([_turn_upright(band.astype(np.int32), orientation) for band in bands])


def _turn_upright(band: np.ndarray, orientation: int) -> np.ndarray:
    image = _import("PIL.Image").fromarray(band)
    image.getexif()[_ORIENTATION] = orientation
    return np.asarray(_import("PIL.ImageOps").exif_transpose(image))


def _ppm_maximum(image: Any) -> int:
    tile = image.tile[0]
    return 255 if tile.codec_name == "raw" else tile.args[-1]


def _read_tiff_tags(content: bytes) -> Any:
    """Returns the tags of the first page, or none if the content is not a TIFF."""
    plugin = _import("PIL.TiffImagePlugin")
    if not content.startswith(tuple(plugin.PREFIXES)):
        return {}
    tags = plugin.ImageFileDirectory_v2(content[: 16 if content[2:3] == b"+" else 8])  # BigTIFF
    stream = io.BytesIO(content)
    stream.seek(tags.next)
    tags.load(stream)
    return tags


def _check_range(file: File, image: Any, low: int, high: int) -> np.ndarray:
    values = np.atleast_3d(image)
    if not low <= values.min() <= values.max() <= high:
        span = f"from {values.min()} to {values.max()}, beyond {low} to {high}"
        raise _unsupported(file, f"an image of {values.dtype} values {span}")
    return values


def _unsupported(file: File, description: str) -> DataError:
    return DataError(
        f"{file} is {description}, which is not supported. "
        "Save it as one grey or RGB image of 8 or 16 bits."
    )


def _import(module: str) -> Any:
    return require(module, "vision", "Reading images")
