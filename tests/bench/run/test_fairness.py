"""The test graphs do not influence training, and every pool is treated alike."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pyg_setpool import use_backend
from pyg_setpool.bench.kinds.graphs.batches import Batcher
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.bench.settings import Settings
from tests.bench.helpers import graph_problem, stored_folds, timeless, write_splits
from tests.data.samples import paths, write_tu

SETTINGS = Settings(pool="mean", hidden=8, folds=3, batch_size=8, lr=0.02)


@use_backend("torch")  # which saves compiling kernels
def train(graphs, split, **settings):
    fold = graph_problem(graphs, replace(SETTINGS, **settings)).fold(split, "cpu")
    trainer = Trainer(fold, "accuracy", replace(SETTINGS, lr=0.02), (0,))
    for _ in range(3):
        trainer.run_epoch()
    return timeless(trainer.curves)


def with_attributes(graphs, values):
    return replace(graphs, node_features=replace(graphs.node_features, values=values))


@pytest.fixture
def split(graphs):
    return graph_problem(graphs, SETTINGS).splits(0)[0]


@pytest.mark.parametrize("protocol", ["fair", "paper"])
def test_only_under_paper_do_test_labels_change_a_choice(run, tmp_path, protocol):
    flipped = "1\n0\n" * 5 + "0\n1\n" * 10  # those of fold 0's test graphs
    other = write_tu(tmp_path / "other", "PATHS", paths([0, 1] * 15), graph_labels=flipped)
    options = {"splits": write_splits(tmp_path / "splits.json"), "protocol": protocol}
    options |= {"epochs": 6, "lr": 0.01, "save": protocol == "fair", "standardize": True}
    (original,) = run(out=tmp_path / "a", **options)
    (changed,) = run(out=tmp_path / "b", dataset=other, **options)
    same = original["chosen_epochs"][0] == changed["chosen_epochs"][0]
    assert same == (protocol == "fair")
    if same:
        assert changed["scores"][0] == pytest.approx(1 - original["scores"][0])
        assert original["scores"][0] > 0.7
        a, b = (next(iter(stored_folds(tmp_path / n).values()))["curves"] for n in "ab")
        assert (a["train"], a["validation"]) == (b["train"], b["validation"])
        a, b = (torch.load(next(tmp_path.glob(f"{n}/**/*fold0.weights.pt"))) for n in "ab")
        torch.testing.assert_close(a["weights"], b["weights"], atol=0, rtol=0)


@pytest.mark.parametrize("pool", ["mean", "streaming-pswe(bins=8)"])
def test_test_attributes_do_not_influence_training(graphs, split, pool):
    attributes = graphs.node_features.values.copy()
    attributes[graphs.nodes(split.test)] *= -50
    before = train(graphs, split, pool=pool)
    after = train(with_attributes(graphs, attributes), split, pool=pool)
    assert (before["train"], before["validation"]) == (after["train"], after["validation"])
    assert before["test"] != after["test"]


@pytest.mark.parametrize("standardize", [False, True])
def test_standardizing_makes_the_units_irrelevant(graphs, split, standardize):
    scaled = with_attributes(graphs, graphs.node_features.values * 64)
    a, b = (train(data, split, standardize=standardize) for data in (graphs, scaled))
    assert (a == b) == standardize


def test_pools_get_the_mean_size_of_the_training_graphs(graphs, split):
    split = split._replace(train=np.flatnonzero(graphs.sizes == 6))
    settings = replace(SETTINGS, pool="pswe(ref_points=mean_size)")
    model = graph_problem(graphs, settings).fold(split, "cpu").model()
    assert model.pool.num_ref_points == 6


def test_pools_see_the_same_batches_and_seeds_do_not(run, monkeypatch):
    seen, collate = [], Batcher.collate
    monkeypatch.setattr(
        Batcher, "collate", lambda self, ids: seen[-1].append(ids.tolist()) or collate(self, ids)
    )
    for pool, seed in [("mean", 0), ("tests.bench.custom_pools:Noisy", 0), ("mean", 1)]:
        seen.append([])
        run(pool=pool, seed=seed, epochs=2, layers=1)
    assert seen[0] == seen[1] != seen[2]
    assert seen[0][0] != seen[0][6]  # the first batches of two epochs


def test_accuracy_is_counted_per_example(graphs, split):
    def always_first_class(batch):
        return torch.tensor([1.0, 0.0]).expand(len(batch.y), 2)

    split = split._replace(test=np.array([0, 2, 4, 6, 1]))  # four right, then a batch of one wrong
    fold = graph_problem(graphs, replace(SETTINGS, batch_size=4)).fold(split, "cpu")
    assert fold.evaluate(always_first_class)["test"]["accuracy"] == 0.8
