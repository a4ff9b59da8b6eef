from dataclasses import replace

import numpy as np
import pytest
import torch

from pyg_setpool.bench import experiment as experiment_module
from pyg_setpool.bench.batches import Batcher
from pyg_setpool.bench.experiment import Experiment
from pyg_setpool.bench.pools import POOLS
from pyg_setpool.bench.protocols import Epoch, Score
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.training import evaluate, train_fold
from pyg_setpool.data.features import choose_features

SMALL = Settings(pool="mean", hidden=8, epochs=6, folds=3, batch_size=8, lr=0.02)


def run_on_curves(monkeypatch, graphs, protocol, *curves):
    remaining = iter(curves)
    monkeypatch.setattr(experiment_module, "train_fold", lambda *args: next(remaining))
    return Experiment.plan(graphs, replace(SMALL, protocol=protocol, folds=len(curves))).run()


def curve(*epochs):
    """Each epoch is (validation accuracy, validation loss, test accuracy)."""
    return [Epoch(Score(accuracy, loss), Score(test, 1.0)) for accuracy, loss, test in epochs]


@pytest.mark.parametrize(
    ("protocol", "epochs", "scores", "mean", "std"),
    [("fair", [1, 3], [0.9, 0.5], 0.7, 0.2), ("paper", [2, 2], [0.8, 0.7], 0.75, 0.05)],
)
def test_the_epoch_reported(monkeypatch, graphs, protocol, epochs, scores, mean, std):
    first = curve((0.6, 2, 0.9), (0.5, 1, 0.8), (0.4, 1, 0.1))
    second = curve((0.7, 2, 0.2), (0.3, 0, 0.7), (0.7, 1, 0.5))  # a tie, which the loss breaks
    row = run_on_curves(monkeypatch, graphs, protocol, first, second)
    assert (row["chosen_epochs"], row["scores"]) == (epochs, scores)
    assert (row["mean"], row["std"]) == pytest.approx((mean, std))
    assert row["optimistic"] == (protocol == "paper")


@pytest.mark.parametrize("protocol", ["fair", "paper"])
def test_one_diverged_fold_leaves_no_mean(monkeypatch, graphs, protocol):
    row = run_on_curves(monkeypatch, graphs, protocol, None, curve((0.5, 1, 0.9)))
    assert (row["scores"], row["mean"], row["std"]) == ([None, 0.9], None, None)


def test_under_fair_test_labels_steer_nothing(graphs):
    plan = Experiment.plan(graphs, SMALL)
    plan = replace(plan, splits=plan.splits[:1])
    y, test = graphs.y.copy(), plan.splits[0].test
    y[test] = 1 - y[test]
    honest, flipped = plan.run(), replace(plan, graphs=replace(graphs, y=y)).run()
    assert honest["chosen_epochs"] == flipped["chosen_epochs"]
    assert honest["mean"] > 0.8
    assert flipped["mean"] == pytest.approx(1 - honest["mean"])


def test_under_fair_test_attributes_steer_nothing(graphs):
    plan = Experiment.plan(graphs, SMALL)
    split, attributes = plan.splits[0], graphs.attributes.copy()
    attributes[graphs.nodes(split.test)] *= -50
    before, after = (
        train_fold(data, choose_features(data), split, plan.settings)
        for data in (graphs, replace(graphs, attributes=attributes))
    )
    assert [epoch.validation for epoch in before] == [epoch.validation for epoch in after]
    assert before[-1].test != after[-1].test


@pytest.mark.parametrize("standardize", [False, True])
def test_standardizing_makes_the_units_irrelevant(graphs, standardize):
    losses = []
    for data in (graphs, replace(graphs, attributes=graphs.attributes * 64)):
        plan = Experiment.plan(data, replace(SMALL, standardize=standardize))
        losses.append(train_fold(data, plan.features, plan.splits[0], plan.settings)[0].test.loss)
    assert (losses[0] == losses[1]) == standardize


def test_pools_get_the_mean_size_of_the_training_graphs(monkeypatch, graphs):
    seen, mean = [], POOLS["mean"]
    monkeypatch.setitem(POOLS, "mean", lambda *args: seen.append(args) or mean(*args))
    plan = Experiment.plan(graphs, replace(SMALL, epochs=1))
    split = replace(plan.splits[0], train=np.flatnonzero(graphs.sizes == 6))
    train_fold(graphs, plan.features, split, plan.settings)
    assert seen == [(8, 6)]


def test_pools_see_the_same_batches(monkeypatch, graphs):
    seen, collate = [], Batcher.collate
    monkeypatch.setattr(
        Batcher, "collate", lambda self, ids: seen[-1].append(ids.tolist()) or collate(self, ids)
    )
    for pool in ("mean", "pswe"):
        seen.append([])
        Experiment.plan(graphs, replace(SMALL, pool=pool, epochs=2)).run()
    assert seen[0] == seen[1] != []


def test_accuracy_is_counted_per_example(graphs):
    class AlwaysFirstClass(torch.nn.Module):
        def forward(self, batch):
            return torch.tensor([1.0, 0.0]).expand(len(batch.y), 2)

    ids = np.array([0, 2, 4, 6, 1])  # four right, then a batch of one that is wrong
    batches = Batcher(graphs, choose_features(graphs), "cpu").batches(ids, 4)
    assert evaluate(AlwaysFirstClass(), batches).accuracy == 0.8
