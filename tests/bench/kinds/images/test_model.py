import math
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from pyg_setpool.bench.cli.options import parse_options
from pyg_setpool.bench.kinds.images import ImageProblem, inputs
from pyg_setpool.bench.kinds.images.backbones import pretrained
from pyg_setpool.bench.kinds.images.model import Patches, fourier_codes, papers_mlp
from tests.data.helpers import load


@pytest.fixture
def make(folder, tmp_path):
    def make(**given):
        given = {"root": tmp_path, "device": "cpu", "pool": "mean", "folds": 2} | given
        given = ImageProblem.defaults | given
        (source,), grid, *_ = parse_options(None, given | {"dataset": folder})
        (problem,) = ImageProblem.load(source, grid, "cpu")
        return problem, problem.fold(problem.splits(0)[0], "cpu")

    return make


def code(row, column, side, channels):
    values, bands = [], math.ceil(channels / 4)
    for band in range(bands):
        frequency = 1 + band * (side / 2 - 1) / (bands - 1)
        angles = [math.pi * frequency * ((2 * i + 1) / side - 1) for i in (row, column)]
        values += [*map(math.sin, angles), *map(math.cos, angles)]
    return values[:channels]


@pytest.mark.parametrize("hidden", [8, 10])
def test_patches_are_the_papers_mlp_plus_position_codes(hidden):
    encoder, images = (
        Patches(2, papers_mlp(12, hidden, 3)).double(),
        torch.rand(2, 3, 8, 8).double(),
    )
    first, second, last = (layer for layer in encoder.mlp if isinstance(layer, torch.nn.Linear))
    x = F.unfold(images, 2, stride=2).mT.flatten(0, 1)
    for layer in first, second:
        x = layer(x)
        x = F.leaky_relu((x - x.mean(0)) / (x.var(0, correction=0) + 1e-5).sqrt())
    codes = [code(row, column, 4, hidden) for row in range(4) for column in range(4)]
    found, index = encoder(images)
    torch.testing.assert_close(found, last(x) + torch.tensor(2 * codes), atol=1e-5, rtol=0)
    assert index.tolist() == [0] * 16 + [1] * 16


def test_every_place_has_its_own_code():
    centres = (torch.arange(16) + 0.5) / 16
    assert F.pdist(fourier_codes(torch.cartesian_prod(centres, centres), 4, 16)).min() > 0.3


@pytest.mark.parametrize(
    ("backbone", "elements", "channels"), [("patches", 256, 256), ("resnet18", 49, 512)]
)
def test_the_defaults_give_the_papers_sets(make, backbone, elements, channels):
    if backbone == "resnet18":
        pytest.importorskip("timm")
    _, fold = make(backbone=backbone, pool="pswe(ref_points=mean_size)")
    model = fold.model()
    assert model.encoder(fold.pixels.batch(np.arange(1), "cpu"))[0].shape == (elements, channels)
    assert model.pool.num_ref_points == elements


def test_where_weights_start_and_which_are_trained(make, hub):
    def stem(weights):
        fold = make(backbone=f"resnet18(weights={weights})", image_size=64)[1]
        model = fold.model()
        next(fold.losses(model, np.random.default_rng(0))).backward()
        return next(model.encoder.parameters(), None)

    loaded = next(pretrained("resnet18").parameters())
    tuned = stem("pretrained")
    assert torch.equal(tuned, loaded)
    assert (bool(tuned.grad.any()), loaded.grad) == (True, None)
    assert not torch.equal(stem("scratch"), loaded)
    assert stem("frozen") is None


def test_a_frozen_network_sees_augmented_images_in_training_only(make, hub, folder):
    problem, fold = make(backbone="resnet18(weights=frozen)", image_size=64, augment="flip")
    ids, images = np.arange(24), load(folder).batch(range(24), 64)
    with torch.no_grad():
        plain, mirrored = map(pretrained("resnet18").eval(), (images, images.flip(3)))
    torch.testing.assert_close(fold.forward(lambda maps: maps, ids, None), plain)
    seen = fold.forward(lambda maps: maps, ids, np.random.default_rng(0))
    same = [(seen - maps).abs().amax((1, 2, 3)) < 1e-4 for maps in (plain, mirrored)]
    assert torch.equal(same[0], ~same[1])
    assert 0 < same[0].sum() < 24

    sent = pickle.dumps(problem.maps)
    assert len(sent) < 1000 < problem.maps.array.nbytes
    torch.testing.assert_close(pickle.loads(sent).batch(ids, "cpu"), plain)


@pytest.mark.parametrize("augment", ["crop", "flip", "vflip", "cutout", "none"])
def test_each_augmentation_changes_training_batches_only(make, folder, augment):
    fold, ids = make(backbone="patches(size=4)", image_size=16, augment=augment)[1], np.arange(24)
    images, rng = load(folder).batch(ids, 16), np.random.default_rng(0)
    first, second, tested = (fold.forward(lambda x: x, ids, draw) for draw in (rng, rng, None))
    assert torch.equal(first, images) == torch.equal(first, second) == (augment == "none")
    assert torch.equal(tested, images)
    assert first.mean().item() == pytest.approx(images.mean().item(), rel=0.15)


def test_images_beyond_the_memory_limit_are_decoded_again(folder, monkeypatch):
    monkeypatch.setattr(inputs, "CACHE_BYTES", 5 * 3 * 8 * 8)
    images = load(folder)
    pixels = inputs.Pixels(images, 8)
    for ids in [3, 1, 2], [9, 2, 8, 7, 0], [7, 3, 9, 20]:
        assert torch.equal(pixels.batch(np.array(ids), "cpu"), images.batch(ids, 8))
    assert list(pixels.cache) == [3, 1, 2, 9, 8]
