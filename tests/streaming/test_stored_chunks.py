"""Half-precision arrays and h5py datasets, as they are stored."""

import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn.aggr import MaxAggregation, MeanAggregation

from pyg_setpool import Chunk, pool_chunks
from tests.helpers import assert_near
from tests.streaming.models import POOLS, Model, results

X = np.random.default_rng(0).normal(size=(9000, 3)).astype(np.float16)
INDEX, WEIGHT = np.arange(9000, dtype=np.int32) % 3, np.linspace(0, 2, 9000, dtype=np.float16)


@pytest.fixture
def file(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "bag.h5", "w") as file:
        file.update(
            x=X.astype(">f2"),
            index=INDEX.astype("u2"),
            weight=WEIGHT,
            a=X[:40],
            b=X[40:70],
            none=X[:0],
        )
        yield file


@pytest.fixture
def reads(file, monkeypatch):
    """The rows of each read, and how many earlier reads were then still in memory."""
    kind, log, arrays = type(file["x"]), [], []
    read = kind.__getitem__

    def logged(dataset, key):
        held = sum(array() is not None for array in arrays)
        arrays.append(weakref.ref(values := read(dataset, key)))
        log.append((len(values), held))
        return values

    monkeypatch.setattr(kind, "__getitem__", logged)
    return log


@pytest.mark.parametrize("name", POOLS)
def test_float16_chunks_with_a_float32_encoder_or_pool(name):
    model, x = Model(name).float(), torch.from_numpy(X[:50]).float()
    expected = results(model, lambda: model.one_shot(x, None, 1))
    assert_near(results(model, lambda: model([X[:20], X[20:50]]))[:3], expected[:3], 1e-4)
    wide = X[:48].reshape(-1, 4)
    out = pool_chunks(model.pool.eval(), [wide[:9], wide[9:]], 1)
    torch.testing.assert_close(out, model.pool(torch.from_numpy(wide).float()))
    out.sum().backward()


def test_an_encoder_that_starts_in_half_precision_gets_it():
    encoder, seen = nn.Linear(3, 4).half(), set()
    encoder.register_buffer("scale", torch.ones(1))
    encoder.register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].dtype))
    pool_chunks(MeanAggregation(), [X[:9]], 1, encoder)
    assert seen == {torch.float16}


def test_datasets_are_read_lazily(file, reads):
    model = Model("pma")
    expected = results(model, lambda: model.one_shot(torch.tensor(X[:70]).double(), None, 1))
    model.encoder.register_forward_hook(lambda *_: reads.append("encode"))
    actual = results(model, lambda: model([file["a"], file["none"], Chunk(file["b"])]))
    assert_near(actual, expected, 1e-9)
    assert [read[0] for read in reads if read != "encode"] == [40, 0, 30] * 2
    assert reads[1] == "encode"


@pytest.mark.parametrize("listed", [False, True])
def test_index_and_weight_may_be_datasets(file, listed):
    model, chunk = Model("pswe"), Chunk(file["x"], file["index"], weight=file["weight"])
    x, index, weight = map(torch.from_numpy, (X, INDEX, WEIGHT))
    expected = results(model, lambda: model.one_shot(x.double(), index, 3, weight=weight))
    assert_near(results(model, lambda: model([chunk] if listed else chunk, 3)), expected, 1e-9)


def test_one_dataset_is_read_in_blocks(file, reads):
    pool, encoder = MaxAggregation(), nn.Linear(3, 4).double()
    file["native"] = X  # torch shares its memory, so a leaked chunk is detectable
    expected = results(encoder, lambda: pool(encoder(torch.from_numpy(X).double())))
    actual = results(encoder, lambda: pool_chunks(pool, file["native"], 1, encoder))
    assert_near(actual, expected, 1e-9)
    assert [rows for rows, _ in reads] == [4096, 4096, 808] * 2
    assert max(held for _, held in reads) <= 1
    assert pool_chunks(pool, file["none"], 1, encoder).tolist() == [[0] * 4]
    with pytest.raises(ValueError, match=r"'index'.*40 elements.*\[9000\]"):
        pool_chunks(pool, Chunk(file["a"], file["index"]), 3, encoder)
