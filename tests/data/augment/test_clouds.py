import pytest
import torch
from scipy.spatial.transform import Rotation

from pyg_setpool.data.augment.clouds import AUGMENTATIONS, subsample
from pyg_setpool.data.augment.corruptions import CORRUPTIONS, corrupt
from tests.data.media import seeded

POINTS = torch.rand(4, 900, 3, generator=seeded(9)) - 0.5
BASIS = torch.cat([torch.zeros(1, 3), torch.eye(3)]).expand(2000, 4, 3)
SIZES = {
    "background": (920, 945),
    "upsampling": (1080, 1800),
    "cutout": (840, 600),
    "density": (825, 525),
}


def rows(cloud):
    return set(map(tuple, cloud.tolist()))


def span(values):
    return [float(values.min()), float(values.max())]


@pytest.mark.parametrize("name", list(CORRUPTIONS))
def test_corruptions_depend_only_on_the_generator(name):
    before, points = torch.get_rng_state(), POINTS.clone()
    results = [corrupt(points, name, severity, seeded()) for severity in range(1, 6)]
    assert (results[0].size(1), results[4].size(1)) == SIZES.get(name, (900, 900))
    assert torch.equal(results[2], corrupt(points, name, 3, seeded()))
    assert not torch.equal(results[2], corrupt(points, name, 3, seeded(1)))
    assert torch.equal(points, POINTS)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("name", "measure", "mildest", "worst"),
    [
        ("uniform", lambda moves: moves.abs().max(), 0.01, 0.05),
        ("gaussian", lambda moves: moves.std(), 0.01, 0.03),
        ("impulse", lambda moves: moves.abs().sum() / (4 * 3 * 0.1), 30, 90),
    ],
)
def test_noise_magnitude(name, measure, mildest, worst):
    sizes = [float(measure(corrupt(POINTS, name, level, seeded()) - POINTS)) for level in (1, 5)]
    assert sizes == pytest.approx([mildest, worst], rel=0.02)


def test_rotation_and_shear():
    matrices = corrupt(BASIS, "rotation", 5, seeded())[:, 1:].mT
    angles = Rotation.from_matrix(matrices.numpy()).as_euler("xyz", degrees=True)
    assert span(abs(angles)) == pytest.approx([15, 15], abs=1e-3)
    sheared = corrupt(BASIS, "shear", 5, seeded())[:, 1:].abs()
    assert torch.equal(sheared, (0.25 + 0.75 * torch.eye(3)).expand(2000, 3, 3))


def test_removed_points_are_neighbours_and_added_ones_are_near():
    line = torch.arange(900.0)[None, :, None].expand(1, 900, 3)
    removed = sorted(
        row[0] for row in rows(line[0]) - rows(corrupt(line, "density", 1, seeded())[0])
    )
    assert len(removed) == 75
    assert 75 < removed[-1] - removed[0] < 100
    assert (corrupt(line, "cutout", 1, seeded())[0, :, 0].diff() > 1).sum() <= 2
    added = corrupt(line, "upsampling", 1, seeded())[0, 900:]
    assert 0.04 < (added - added.round()).abs().max() < 0.0501


@pytest.mark.parametrize("up", [1, 2])
@pytest.mark.parametrize(("name", "degrees"), [("pswe", 30), ("umbc", 18), ("none", 0)])
def test_augmentation_ranges(name, degrees, up):
    out = AUGMENTATIONS[name](BASIS, seeded(), up)
    axes = out[:, 1:] - out[:, :1]
    scales = axes.norm(dim=2)
    angles = Rotation.from_matrix((axes / scales[..., None]).mT.numpy()).as_rotvec(degrees=True)
    assert span(angles[:, up]) == pytest.approx([-degrees, degrees], abs=0.2)
    assert abs(angles[:, [0, 3 - up]]).max() < 1e-3
    assert span(scales) == pytest.approx([2 / 3, 1.5] if name == "pswe" else [1, 1], abs=0.01)
    assert span(out[:, 0, up]) == pytest.approx([-0.2, 0.2] if name == "pswe" else [0, 0], abs=0.01)


def test_subsample_takes_distinct_points_of_each_cloud():
    taken = subsample(POINTS[[0, 0, 1]], 800, seeded())
    assert rows(taken[0]) != rows(taken[1])
    assert len(rows(taken[2]) & rows(POINTS[1])) == 800


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: subsample(POINTS, 901, seeded()), "1 to 900"),
        (lambda: corrupt(POINTS, "fog", 1, seeded()), "gaussian"),
        (lambda: corrupt(POINTS, "shear", 0, seeded()), "1 to 5"),
        (lambda: corrupt(POINTS[:, :300], "cutout", 5, seeded()), "at least 301"),
    ],
)
def test_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
