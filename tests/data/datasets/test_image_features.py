import numpy as np
import pytest
import torch

from pyg_setpool.data.datasets.image_features import Backbone, frozen_features
from pyg_setpool.data.datasets.images import Images
from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.media import grey, write


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "set", {f"{i // 10}/{i}.png": grey(10 * i) for i in range(20)})


def test_the_feature_cache_is_used_and_never_stale(folder, tmp_path, monkeypatch):
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 2, 2), torch.nn.BatchNorm2d(4))

    def check(size=4, pooled=False):
        images, options = load(folder), {"size": size, "pooled": pooled}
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
    again = frozen_features(load(folder), net, size=4, cache=tmp_path / "cache")
    assert np.array_equal(again, last)


def test_a_failure_leaves_no_cache(folder, tmp_path):
    images = load(write(folder, {"1/19.png": "cut"}))
    with pytest.raises(DataError, match=r"19\.png"):
        frozen_features(images, torch.nn.Conv2d(3, 4, 2), size=4, cache=tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_resnet_features_are_timms(folder):
    timm = pytest.importorskip("timm")
    backbone, images = (
        Backbone("timm/resnet18.a1_in1k", pretrained=False),
        load(folder),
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
