"""From the bytes of an image file to upright 8-bit RGB."""

import io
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


def decode(place: str, content: bytes, size: int | None = None) -> np.ndarray:
    """`[3, H, W]` uint8. With `size`, the largest central square, scaled to that side."""
    pil, ops = (
        require(f"PIL.{name}", "vision", "Reading images") for name in ("Image", "ImageOps")
    )
    try:
        with pil.open(io.BytesIO(content), formats=list(_FORMATS)) as stored:
            image = _to_rgb(ops.exif_transpose(stored), pil)
    except Exception as error:  # the decoders report damage through many classes
        cause = "it is not an image" if isinstance(error, pil.UnidentifiedImageError) else error
        raise DataError(f"Cannot decode {place}: {cause}. Replace or remove it.") from error
    if size is not None and image.size != (size, size):
        image = ops.fit(image, (size, size), pil.Resampling.BILINEAR)
    return np.array(image).transpose(2, 0, 1)


def _to_rgb(image: Any, pil: Any) -> Any:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 0..255
        values, top = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= top:
            raise ValueError(f"its values, {values.min()} to {values.max()}, are not in 0 to {top}")
        image = pil.fromarray((values * (255 / top)).round().astype(np.uint8))
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        # Transparent pixels may hide any colour, so show them as a viewer does.
        image = pil.alpha_composite(pil.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
