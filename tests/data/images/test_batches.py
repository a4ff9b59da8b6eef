import numpy as np
import pytest
import torch

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.images import (
    Backbone,
    Images,
    cutout,
    flip,
    frozen_features,
    random_crop,
    read_images,
)
from tests.data.media import grey, seeded, write

RAMPS = torch.stack(torch.meshgrid(torch.arange(1.0, 17), torch.arange(1.0, 25), indexing="ij"))
BATCH = RAMPS.expand(400, -1, -1, -1)


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "set", {f"{i // 10}/{i}.png": grey(10 * i) for i in range(20)})


@pytest.mark.parametrize("augment", [flip, cutout, random_crop])
def test_augmentations_follow_their_generator_alone(augment):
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


def test_the_feature_cache_is_used_and_never_stale(folder, tmp_path, monkeypatch):
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 2, 2), torch.nn.BatchNorm2d(4))

    def check(size=4, pooled=False):
        images, options = read_images(Source(folder)), {"size": size, "pooled": pooled}
        found = frozen_features(images, net, cache=tmp_path / "cache", **options)
        assert net.training
        maps = net.eval()(images.batch(range(20), size)).detach()
        np.testing.assert_allclose(found, maps.mean((2, 3)) if pooled else maps, atol=1e-6)
        net.train()
        return found

    check()
    check(size=6)
    check(pooled=True)
    net[1].running_mean += 1
    check()
    net.append(torch.nn.ReLU())
    check()
    write(folder, {"1/19.png": grey(0)})
    last = check()
    monkeypatch.delattr(Images, "batch")
    again = frozen_features(read_images(Source(folder)), net, size=4, cache=tmp_path / "cache")
    assert np.array_equal(again, last)


def test_a_failure_leaves_no_cache(folder, tmp_path):
    images = read_images(Source(write(folder, {"1/19.png": "cut"})))
    with pytest.raises(DataError, match=r"19\.png"):
        frozen_features(images, torch.nn.Conv2d(3, 4, 2), size=4, cache=tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_resnet_features_are_timms(folder):
    timm = pytest.importorskip("timm")
    backbone, images = (
        Backbone("timm/resnet18.a1_in1k", pretrained=False),
        read_images(Source(folder)),
    )
    assert frozen_features(images, backbone, size=64).shape == (20, backbone.out_channels, 2, 2)
    net = timm.create_model("resnet18", num_classes=0).eval()
    net.load_state_dict(backbone.net.state_dict())
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = net((images.batch([0, 19], 40) - mean) / std).detach()
    found = frozen_features(images, backbone, size=40, pooled=True)
    np.testing.assert_allclose(found[[0, 19]], expected, atol=1e-5)
    for name in "resnet19", "resnet18.unknown":
        with pytest.raises(DataError, match=name):
            Backbone(name, pretrained=False)
