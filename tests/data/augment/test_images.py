import pytest
import torch

from pyg_setpool.data.augment.images import cutout, flip, random_crop
from tests.data.media import seeded

RAMPS = torch.stack(torch.meshgrid(torch.arange(1.0, 17), torch.arange(1.0, 25), indexing="ij"))
BATCH = RAMPS.expand(400, -1, -1, -1)


@pytest.mark.parametrize("augment", [flip, cutout, random_crop])
def test_augmentations_depend_only_on_the_generator(augment):
    before = torch.get_rng_state()
    assert torch.equal(augment(BATCH, seeded()), augment(BATCH, seeded()))
    assert not torch.equal(augment(BATCH, seeded()), augment(BATCH, seeded(1)))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("vertical", "shares"), [(False, [0.5, 0.5, 0, 0]), (True, [0.5, 0, 0.5, 0])]
)
def test_flips(vertical, shares):
    out = flip(BATCH, seeded(), vertical=vertical)
    found = [(out == RAMPS.flip(axes)).flatten(1).all(1) for axes in ([], [2], [1], [1, 2])]
    assert torch.stack(found).float().mean(1).tolist() == pytest.approx(shares, abs=0.07)


def test_cutout_zeroes_one_box():
    out = cutout(BATCH, seeded())
    holes = (out == 0).all(1)
    assert torch.equal(out, BATCH * ~holes[:, None])
    heights, widths = holes.any(2).sum(1), holes.any(1).sum(1)
    assert torch.equal(holes.sum((1, 2)), heights * widths)
    assert (set(heights.tolist()), set(widths.tolist())) == ({2, 3, 4}, {3, 4, 5, 6})


def test_crops_lie_inside_the_image():
    out = random_crop(BATCH, seeded(), min_area=0.25)
    steps = out[:, 0, 1:-1, 0].diff(), out[:, 1, 0, 1:-1].diff()
    assert max(step.std(1).max() for step in steps) < 1e-4  # nothing is padded
    area = steps[0].mean(1) * steps[1].mean(1)
    assert [area.min(), area.max()] == pytest.approx([0.25, 1], rel=0.05)
