"""`SetEmbedding` against POT's distances, and inside scikit-learn's own tools."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline

from pyg_setpool.sklearn import SetEmbedding
from pyg_setpool.sklearn import embedding as ours


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def sets(rng):
    return [rng.normal(size=(n, 3)) for n in (1, 7, 40, 300, 2)]


@pytest.mark.parametrize("width", [1, 3, 16])
@pytest.mark.slow_except(width=[3])
def test_distances_are_within_five_percent_of_pots(rng, width):
    ot = pytest.importorskip("ot")
    sets = [
        rng.normal(size=(30, width)),
        rng.normal(size=(700, width)) * np.linspace(0.5, 2, width),
        rng.uniform(-2, 3, (151, width)),
        rng.exponential(size=(5, width)),
    ]
    rows = SetEmbedding(2000, 256, random_state=0).fit_transform(sets)
    for (a, u), (b, v) in itertools.combinations(zip(sets, rows, strict=True), 2):
        expected = ot.sliced_wasserstein_distance(a, b, n_projections=2000, seed=1)
        assert np.linalg.norm(u - v) == pytest.approx(expected, rel=0.05)


def test_a_row_holds_the_means_of_equal_bands(sets):
    embedding = SetEmbedding(5, 6, random_state=0).fit(sets)
    for points, row in zip(sets, embedding.transform(sets), strict=True):
        copies = np.sort(embedding.directions_ @ points.T).repeat(6, 1)
        assert row == pytest.approx(copies.reshape(5, 6, -1).mean(2).ravel() / 30**0.5)
    assert embedding.directions_[:3] @ embedding.directions_[:3].T == pytest.approx(np.eye(3))


def test_sets_that_differ_only_in_correlation_are_distinguished():
    a, b = SetEmbedding(random_state=0).fit_transform([[[0, 0], [1, 1]], [[0, 1], [1, 0]]])
    assert np.linalg.norm(a - b) > 0.3


@pytest.mark.parametrize("cells", [1, 5000])
def test_the_result_does_not_depend_on_batching(monkeypatch, sets, cells):
    embedding = SetEmbedding(40, 4, random_state=0).fit(sets)
    expected = embedding.transform(sets)
    monkeypatch.setattr(ours, "_BATCH_VALUES", cells)
    assert embedding.transform(sets) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("count", "size"), [(300, 500), (1, 100_000)])
def test_memory_is_bounded(monkeypatch, rng, count, size):
    sets, sort, seen = rng.normal(size=(count, size, 3)), ours.sort_sets, []
    monkeypatch.setattr(ours, "sort_sets", lambda x, ptr: seen.append(x.nbytes) or sort(x, ptr=ptr))
    embedding = SetEmbedding().fit(sets)
    embedding.transform(sets[:1, :5])  # compiles
    tracemalloc.start()
    out = embedding.transform(sets)
    peak = tracemalloc.get_traced_memory()[1] - out.nbytes
    tracemalloc.stop()
    assert sum(seen) > 100e6
    assert max(seen) < 15e6
    assert peak < 80e6


def test_any_container_and_dtype_gives_the_same_rows(rng):
    pandas = pytest.importorskip("pandas")
    cube = rng.integers(9, size=(4, 6, 2))
    embedding = SetEmbedding(8, 4).fit(cube)
    expected = embedding.transform([one.astype(float) for one in cube])
    tensors = [torch.tensor(one).bfloat16().requires_grad_() for one in cube]
    frames = [pandas.DataFrame(one) for one in cube]
    column = pandas.Series(list(cube), index=[9, 3, 7, 5])
    for sets in cube, cube.tolist(), tuple(cube), torch.tensor(cube), tensors, frames, column:
        assert embedding.transform(sets) == pytest.approx(expected, abs=1e-6)
    assert embedding.transform(cube.astype(np.float32)).dtype == np.float32
    table = embedding.set_output(transform="pandas").transform(column)
    assert (table.columns[-1], table.shape) == ("setembedding31", (4, 32))


def test_it_classifies_by_shape_inside_scikit_learn(rng):
    labels = np.arange(60) % 2
    noise = [rng.normal(size=(rng.integers(40, 90), 2)) for _ in labels]
    sets = [np.sign(x) if label else x for x, label in zip(noise, labels, strict=True)]
    sets = [x - x.mean(0) for x in sets]
    steps = [("embed", SetEmbedding(16, random_state=0)), ("knn", KNeighborsClassifier())]
    assert cross_val_score(Pipeline(steps), sets, labels, cv=3).mean() > 0.95
    search = GridSearchCV(Pipeline(steps), {"embed__n_quantiles": [1, 16]}, cv=3).fit(sets, labels)
    assert search.best_params_ == {"embed__n_quantiles": 16}  # one band is the mean
    assert (pickle.loads(pickle.dumps(search)).predict(sets) == search.predict(sets)).all()


def test_cloning_pickling_and_new_parameters(sets):
    embedding = SetEmbedding(6, 3, random_state=4)
    rows = make_pipeline(embedding).fit(sets).transform(sets)
    with pytest.raises(NotFittedError):
        clone(embedding).transform(sets)
    assert (clone(embedding).fit_transform(sets) == rows).all()
    assert (pickle.loads(pickle.dumps(embedding)).transform(sets) == rows).all()
    assert (embedding.set_params(n_slices=2, n_quantiles=9).transform(sets) == rows).all()
    assert embedding.fit_transform(sets).shape == (5, 18)
    assert not np.allclose(SetEmbedding(6, 3, random_state=5).fit_transform(sets), rows)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([], "at least one set"),
        (np.zeros((5, 3)), r"set 0 has shape \[3\]. Pass one set as \[x\]"),
        ([np.zeros((2, 3)), np.zeros((0, 3))], r"set 1 has shape \[0, 3\]"),
        ([np.zeros((2, 3)), np.zeros((3, 2))], "3 features .* set 1 has"),
        ([np.zeros((2, 3)), np.full((1, 3), np.nan)], "set 1: .*contains NaN"),
        ([[[1, 2, 3], [1, 2]]], "equally long rows in set 0"),
        ([[["a", "b", "c"]]], "numbers .* set 0"),
        (np.zeros(5), r"set 0 has shape \[\]"),
        (iter([np.zeros((2, 3))]), r"list\(sets\)"),
        ({"a": np.zeros((2, 3))}, "got dict"),
    ],
)
def test_bad_sets_are_named(sets, bad, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SetEmbedding().fit(sets).transform(bad)


@pytest.mark.parametrize("options", [{"n_slices": 0}, {"n_quantiles": 2.5}])
def test_bad_parameters_are_named_by_fit(sets, options):
    embedding = SetEmbedding(**options)
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        embedding.fit(sets)
