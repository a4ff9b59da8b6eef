"""One scale for all images of more than 8 bits."""

from dataclasses import replace

import numpy as np
import pytest

from tests.data.helpers import load
from tests.data.media import encode, write

RAMP = np.linspace(0, 1, 64 * 64).reshape(64, 64)
WRITERS = {
    "grey.png": lambda values: encode(values.astype(np.uint16)),
    "grey.tif": lambda values: encode(values.astype(np.uint16), "TIFF"),
    "colour.ppm": lambda values: (
        b"P6 64 64 65535\n" + np.dstack([values] * 3).astype(">u2").tobytes()
    ),
}


def read(folder, name, bright, dim):
    pytest.importorskip("PIL")
    files = {f"a/{name}": WRITERS[name](bright.round()), f"b/{name}": WRITERS[name](dim.round())}
    return load(write(folder, files))


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
def test_one_scale_keeps_the_contrast_within_and_between_images(tmp_path, name, white):
    batch = read(tmp_path, name, RAMP * white, RAMP * white / 4).batch([0, 1], 64)
    np.testing.assert_allclose(batch[:, 1], [RAMP, RAMP / 4], atol=1.1 / 255)


def test_a_hot_pixel_and_an_offset_cost_no_contrast(tmp_path):
    hot = RAMP * 1023
    hot[0, 0] = 60000
    assert read(tmp_path, "grey.png", hot, RAMP).levels == (0, 1023)
    hot[:8] = 65535  # no data
    assert read(tmp_path, "grey.png", hot, RAMP).levels == (0, 1023)
    batch = read(tmp_path, "grey.png", 32000 + RAMP * 900, 32000 + RAMP * 450).batch([0, 1], 64)
    np.testing.assert_allclose(batch[:, 0], [RAMP, RAMP / 2], atol=0.01)


def test_only_another_scale_changes_the_hash(tmp_path):
    for white, changed in (65535, False), (4095, True):
        images = read(tmp_path, "grey.png", RAMP * white, RAMP)
        as_before = replace(images, levels=(0, 65535))
        assert (images.digest() != as_before.digest()) == changed
