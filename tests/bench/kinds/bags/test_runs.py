import numpy as np
import pytest
import torch

from pyg_setpool.bench.kinds.bags import BagProblem, fold
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.source import Source
from tests.bench.helpers import read_csv, write_slides


@pytest.fixture
def slides(tmp_path):
    return write_slides(tmp_path / "slides", "npy")


@pytest.mark.parametrize(
    "pool", ["mean", "max", "gated", "pma", "umbc(slot_type=deterministic)", "fspool"]
)
def test_chunks_give_the_outputs_and_gradients_of_whole_bags(slides, monkeypatch, pool):
    results, streamed, pool_chunks = [], [], fold.pool_chunks
    monkeypatch.setattr(fold, "pool_chunks", lambda *a: streamed.append(a) or pool_chunks(*a))
    for size in None, 4:
        settings = Settings("mlp(norm=layer,dropout=0)", pool, hidden=8, folds=3, chunk_size=size)
        (problem,) = BagProblem.load(Source(slides), [settings], "cpu")
        own = problem.fold(problem.splits(0)[0], "cpu")
        torch.manual_seed(0)
        model = own.model()
        out = own.forward(model, np.array([3, 0, 7]), None)
        results.append([out, *torch.autograd.grad(out.square().sum(), model.parameters())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    assert [max(len(chunk.x) for chunk in call[1]) for call in streamed] == [4] * (pool != "fspool")


@pytest.mark.parametrize("pool", ["gated", "streaming-pswe(bins=16)"])
def test_they_learn_in_chunks_and_a_patient_stays_in_one_part(run, slides, tmp_path, pool):
    options = {"backbone": "mlp(dropout=0.1)", "pool": pool, "chunk_size": 8, "batch_size": 4}
    (row,) = run(dataset=slides, groups="case_id", out=tmp_path / "out", save=True, **options)
    assert (row["kind"], row["num_bags"], row["mean"] > 0.8) == ("bags", 24, True)
    for path in tmp_path.glob("out/folds/*/*.csv"):
        parts = {(line["bag"].partition(".")[0], line["part"]) for line in read_csv(path)}
        assert len(parts) == 12


def test_the_scaling_is_of_the_training_bags(slides):
    (problem,) = BagProblem.load(Source(slides), [Settings("mlp", folds=3)], "cpu")
    split = problem.splits(0)[0]
    own = problem.fold(split, "cpu")
    x = torch.cat([x for bag in split.train for x in own._read(bag)])
    torch.testing.assert_close(torch.var_mean(x, 0, correction=0), (torch.ones(3), torch.zeros(3)))


def test_batch_norm_needs_whole_bags(run, slides):
    with pytest.raises(ValueError, match="Use norm=layer"):
        run(dataset=slides, backbone="mlp(norm=batch)", chunk_size=4)
    assert run(dataset=slides, backbone="mlp(norm=batch)", chunk_size=12)[0]["mean"] > 0.8


@pytest.mark.parametrize(("chunk_size", "norm"), [(None, "batch"), (20, "layer")])
def test_the_default_norm_lets_large_bags_go_in_chunks(run, slides, chunk_size, norm):
    (row,) = run(dataset=slides, chunk_size=chunk_size, epochs=1)
    assert (
        row["model"]["backbone"] == f"mlp(dropout=0.5,input_layer=true,norm={norm},residual=true)"
    )
    assert row["problems"] == []
