"""``Chunk`` is a named tuple of three, and ``pool_chunks`` uses its weight."""

import copy
import pickle

import pytest
import torch
from torch.utils.data import DataLoader, default_collate, default_convert

from pyg_setpool import Chunk, pool_chunks
from tests.streaming.models import POOLS, Model, assert_same, loss, results

X = torch.randn(12, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
INDEX, WEIGHT = torch.arange(12) % 3, torch.arange(12, dtype=torch.float64) % 4
ROWS = [Chunk(x, index, weight=w) for x, index, w in zip(X, INDEX, WEIGHT, strict=True)]


def test_it_unpacks_into_three_fields():
    assert Chunk("x") == ("x", None, None)
    assert Chunk(*Chunk("x", weight="w")).weight == "w"


# As pickle.dumps(chunk, 2) wrote them while a Chunk was a pair.
OLD_PICKLES = {
    (
        1,
        2,
        None,
    ): b"\x80\x02cpyg_setpool.streaming.chunks\nChunk\nq\x00K\x01K\x02\x86q\x01\x81q\x02.",
    (1, 2, 3): (
        b"\x80\x02cpyg_setpool.streaming.chunks\n_WeightedChunk\nq\x00)\x81q\x01}q\x02(X\x01\x00"
        b"\x00\x00xq\x03K\x01X\x05\x00\x00\x00indexq\x04K\x02X\x06\x00\x00\x00weightq\x05K\x03ub."
    ),
}


@pytest.mark.parametrize("fields", OLD_PICKLES)
def test_chunks_that_earlier_releases_pickled_load(fields):
    chunk = pickle.loads(OLD_PICKLES[fields])
    assert isinstance(chunk, Chunk)
    assert (chunk.x, chunk.index, chunk.weight) == (*chunk,) == chunk[:] == chunk == fields
    copies = Chunk(*chunk), chunk._replace(), copy.copy(chunk), default_convert(chunk)
    for other in *copies, pickle.loads(pickle.dumps(chunk)):
        assert (type(other), other) == (Chunk, fields)


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_a_loader_passes_on_whole_chunks(weight):
    (chunk,) = DataLoader([Chunk(X, None, weight)], batch_size=None)
    assert_same(chunk._asdict(), {"x": X, "index": None, "weight": weight}, 0)


def test_rows_with_all_three_fields_are_collated():
    assert_same(default_collate(ROWS)._asdict(), {"x": X, "index": INDEX, "weight": WEIGHT}, 0)


@pytest.mark.parametrize("name", POOLS)
def test_weights_give_the_result_and_gradients_of_one_call(name):
    model, x, weight = Model(name), X.clone().requires_grad_(), (WEIGHT + 0.3).requires_grad_()
    whole = torch.cat([weight[:9], torch.ones(3)])
    expected = results(model, lambda: model.one_shot(x, INDEX, 4, weight=whole), x, weight)
    chunks = [Chunk(x[a:b], INDEX[a:b], weight=weight[a:b]) for a, b in [(0, 4), (4, 4), (4, 9)]]
    chunks.append(Chunk(x[9:], INDEX[9:]))
    assert_same(results(model, lambda: model(chunks, 4), x, weight), expected)


def test_whole_weights_from_loaders_and_arrays_are_copies():
    model, copies = Model("pma"), WEIGHT.long()
    repeated = X.repeat_interleave(copies, 0), INDEX.repeat_interleave(copies)
    expected = results(model, lambda: model.one_shot(*repeated, 3))
    for chunks in DataLoader(ROWS, 5), [Chunk(X, INDEX, weight=copies.numpy())]:
        assert_same(results(model, lambda: model(chunks, 3)), expected)  # noqa: B023


def test_weights_alone_get_a_gradient():
    model, weight = Model("pswe").requires_grad_(False), (WEIGHT + 0.3).requires_grad_()
    expected = results(model, lambda: model.one_shot(X, INDEX, 3, weight=weight), weight)
    actual = results(model, lambda: model([Chunk(X, INDEX, weight=weight)], 3), weight)
    assert_same(actual, expected)


def test_a_sample_keeps_its_own_weights():
    model, x, weight = Model("pma"), X.clone().requires_grad_(), (WEIGHT + 0.3).requires_grad_()
    *_, of_x, of_weight = results(
        model, lambda: model.one_shot(x, INDEX, 3, weight=weight), x, weight
    )
    chunks = [Chunk(x, INDEX, weight=weight)]
    found = results(model, lambda: model(chunks, 3, grad_fraction=0.25), x, weight)[-2:]
    drawn = found[0].any(1)
    assert drawn.sum() == 3
    assert_same(found, [4 * of_x * drawn[:, None], 4 * of_weight * drawn])


def test_weights_that_change_before_the_replay_are_detected():
    weight = WEIGHT.clone()
    out = Model("pma")([Chunk(X, weight=weight)])
    weight.copy_(weight.flip(0))
    with pytest.raises(RuntimeError, match="same chunks"):
        loss(out).backward()


@pytest.mark.parametrize(
    ("weight", "error", "message"),
    [
        (WEIGHT[:5], ValueError, r"'weight'.*12 elements.*\[5\]"),
        (WEIGHT[:, None], ValueError, r"'weight'.*\[12, 1\]"),
        (-WEIGHT, ValueError, "at least 0"),
        (1 / WEIGHT, ValueError, "finite"),
        (WEIGHT * 1j, TypeError, "real"),
        (2.0, TypeError, "'weight' to be a dense tensor"),
    ],
)
def test_bad_weights(weight, error, message):
    with pytest.raises(error, match=message):
        Model("pswe")([Chunk(X, weight=weight)])


def test_weights_that_need_a_gradient_must_come_in_a_list():
    model, chunk = Model("pma"), Chunk(X, weight=WEIGHT.clone().requires_grad_())
    with pytest.raises(ValueError, match="come in a list"):
        model(DataLoader([chunk], batch_size=None))
    with pytest.raises(TypeError, match=r"one Chunk.*\[chunk\]"):
        pool_chunks(model.pool, chunk, 1)
