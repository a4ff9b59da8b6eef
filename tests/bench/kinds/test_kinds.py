"""What all kinds of data share: the schedule, nested pools, and who gets a dataset."""

import numpy as np
import pytest
import torch
from torch_geometric.nn import aggr

from pyg_setpool.bench.kinds.splits import Folding
from pyg_setpool.bench.models.pools import make_pool
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import expand, parse
from pyg_setpool.data.dataset import Labelled, Source, Split


class Slope:
    """A constant gradient, so that each of Adam's steps is as long as its rate."""

    def __init__(self, slope):
        self.slope = slope

    def model(self):
        return torch.nn.ParameterList([torch.ones(())])

    def losses(self, model, rng):
        yield self.slope * model[0]

    def evaluate(self, model):
        return {"test": {"rmse": model[0].item()}}


def positions(slope, epochs, **settings):
    trainer = Trainer(Slope(slope), "rmse", Settings(lr=0.1, **settings), (0,))
    for _ in range(epochs):
        trainer.run_epoch()
    return trainer.curves["test"]["rmse"]


def test_the_rate_halves_and_weights_decay():
    assert positions(1, 5, lr_step=2) == pytest.approx([0.9, 0.8, 0.75, 0.7, 0.675])
    assert positions(0, 1) + positions(0, 1, weight_decay=0.5) == pytest.approx([1, 0.9])


def test_any_pool_can_read_umbcs_slots():
    specs = expand("umbc(encoder=max|set_transformer(num_seed_points=2|3), dropout=0.5)")
    assert str(specs[2]) == "umbc(dropout=0.5,encoder=set-transformer(seed_points=3))"
    assert [parse(str(spec)) for spec in specs] == specs
    pool, width = make_pool(str(specs[2]), 8, 5)
    assert isinstance(pool.slot_encoder, aggr.SetTransformerAggregation)
    assert (width, pool.slot_dropout) == (24, 0.5)
    pool, _ = make_pool("umbc(encoder=pswe,slots=3,parallel=2,hidden_channels=4)", 8, 5)
    assert pool.slot_encoder.reference.shape == (4, 6)
    with pytest.raises(ValueError, match="Unknown pool 'transformer'"):
        make_pool("umbc(encoder=transformer)", 8, 5)


def test_deep_sets():
    pool, x = make_pool("deepsets(reduce=max)", 4, 5)[0], torch.randn(5, 4)
    expected = [pool.readout(pool.element(part).amax(0)) for part in x.split([2, 3])]
    torch.testing.assert_close(pool(x, torch.tensor([0, 0, 1, 1, 1])), torch.stack(expected))


def test_an_own_split_gives_up_a_stratified_tenth():
    y, own = np.arange(120) % 5, Split(*np.split(np.arange(120), [100, 100]))
    data = Labelled(name="data", y=y, classes=tuple("abcde"), split=own)
    (split,) = Folding(data, Settings(), Source(data)).splits(seed=0)
    assert np.bincount(y[split.validation]).tolist() == [2] * 5
    assert sorted([*split.train, *split.validation]) == list(range(100))
    assert split.test.tolist() == list(range(100, 120))


def test_stray_files_leave_graphs_graphs(run, folder):
    (folder / "weights.h5").touch()
    (folder / "logo.png").touch()
    assert run(epochs=1)[0]["num_graphs"] == 30


def test_missing_images_are_not_looked_for_among_graphs(run, tmp_path, collection):
    with pytest.raises(ValueError, match=r"resnet18 is for .*images.* check --dataset and --root"):
        run(dataset="UCMerced_LandUse", root=tmp_path, backbone="resnet18(weights=frozen)")
    assert collection.requests == []
