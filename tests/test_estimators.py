"""The estimators inside scikit-learn, and lists of arrays in `compare` and `predict`."""

import random
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch_geometric.nn import aggr

from pyg_setpool import FSPoolAggregation, GlobalPool
from pyg_setpool.bench import compare, predict
from pyg_setpool.sklearn import SetClassifier, SetRegressor
from tests.bench.helpers import read_csv, timeless
from tests.data.media import write, write_bag
from tests.data.samples import toy_networkx

RNG = np.random.default_rng(0)
LABELS = np.array(["narrow", "wide"] * 18)
SETS = [RNG.normal(0, 1 + 3 * (y == "wide"), (RNG.integers(15, 25), 2)) for y in LABELS]
SETS = [x - x.mean(axis=0) + 100 for x in SETS]  # only the spread tells the classes apart
SMALL = {"hidden": 8, "layers": 1, "epochs": 6, "batch_size": 6, "lr": 0.02}
RUN = SMALL | {"folds": 3, "pool": "max", "quiet": True, "device": "cpu"}


def tiny(pool="max"):
    return SetClassifier(pool, hidden=4, layers=1, epochs=1, random_state=0)


@pytest.fixture(scope="module")
def fitted():
    return SetClassifier(**SMALL, random_state=0).fit(SETS[:24], LABELS[:24])


def test_predictions_on_new_sets(fitted):
    assert fitted.score(SETS[24:], LABELS[24:]) == 1
    probabilities = fitted.predict_proba(SETS)
    assert fitted.classes_[probabilities.argmax(1)].tolist() == fitted.predict(SETS).tolist()
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_allclose(
        fitted.predict_proba([SETS[3][::-1]])[0], probabilities[3], atol=1e-6
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda sets: [torch.tensor(x, requires_grad=True) for x in sets],
        lambda sets: [pd.DataFrame(x, columns=["x", "y"]) for x in sets],
        lambda sets: [x.tolist() for x in sets],
        lambda sets: pd.Series(sets, index=range(100, 100 + len(sets))),
        lambda sets: torch.nested.nested_tensor(sets, layout=torch.jagged),
    ],
)
def test_other_containers_give_the_same_model(fitted, convert):
    model = clone(fitted).fit(convert(SETS[:24]), LABELS[:24].tolist())
    np.testing.assert_array_equal(model.predict_proba(convert(SETS)), fitted.predict_proba(SETS))


def test_columns_are_matched_by_name(fitted):
    frames = [pd.DataFrame(x * [1, 5], columns=["a", "b"]) for x in SETS]
    model = clone(fitted).fit(frames, LABELS)
    swapped = [frame[["b", "a"]] for frame in frames]
    np.testing.assert_array_equal(model.transform(swapped), model.transform(frames))
    with pytest.raises(ValueError, match=r"columns \['a', 'c'\]"):
        model.predict([frames[0].rename(columns={"b": "c"})])


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = tiny().fit([pd.DataFrame(x, columns=["a", "b"]) for x in SETS], LABELS)
    with pytest.raises(ValueError, match="NaN"):
        model.fit([x * np.nan for x in SETS], LABELS)
    assert model.feature_names_in_.tolist() == ["a", "b"]


def test_labels_are_matched_by_name(fitted):
    sets = pd.Series(SETS, [f"s{n}" for n in range(36)])
    labels = pd.Series(LABELS, sets.index)
    expected = tiny().fit_transform(iter(SETS), LABELS)
    np.testing.assert_array_equal(tiny().fit_transform(dict(sets), labels[::-1]), expected)
    assert fitted.score(sets, labels[::-1]) == fitted.score(SETS, LABELS)
    cross_val_score(tiny(), sets, labels, cv=2, error_score="raise")


def test_a_pool_may_be_a_local_class_or_wrapped():
    class Local(aggr.MaxAggregation):
        pass

    expected = tiny().fit_transform(SETS, LABELS)
    for pool in Local, GlobalPool(Local()):
        np.testing.assert_array_equal(tiny(pool).fit_transform(SETS, LABELS), expected)


def test_threads_and_the_callers_modes_change_nothing():
    def embed(_=None):
        return tiny().fit_transform(SETS, LABELS)

    expected, state = embed(), torch.get_rng_state()
    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(embed, range(2)))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            found.append(embed())
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(found, [expected] * 3)
    assert torch.equal(state, torch.get_rng_state())


def test_tags():
    get_tags = pytest.importorskip("sklearn", minversion="1.6").utils.get_tags
    for model, multi_output in (SetClassifier(), False), (SetRegressor(), True):
        tags = get_tags(model)
        assert (tags.input_tags.three_d_array, tags.target_tags.multi_output) == (
            True,
            multi_output,
        )


def test_pipelines_searches_and_groups(fitted):
    centre = FunctionTransformer(lambda sets: [x - 100 for x in sets])
    pipeline = make_pipeline(centre, clone(fitted), LogisticRegression())
    scores = cross_val_score(pipeline, SETS, LABELS, groups=np.arange(36) // 4, cv=GroupKFold(2))
    assert scores.min() > 0.9
    plain = clone(fitted).set_params(backbone="none", standardize=True, epochs=30)
    grid = {"pool": ["mean", "max", FSPoolAggregation(-1)], "hidden": np.array([8])}
    search = GridSearchCV(plain, grid, cv=2, error_score="raise").fit(SETS, LABELS)
    mean, maximum, _ = search.cv_results_["mean_test_score"]
    assert (mean < 0.7, maximum > 0.9) == (True, True)


def test_a_module_is_copied_trained_and_stored(fitted, tmp_path):
    pool = FSPoolAggregation(8)
    before = [p.clone() for p in pool.parameters()]
    for model in fitted, clone(fitted).set_params(pool=pool).fit(SETS, LABELS):
        joblib.dump(model, tmp_path / "model.joblib")
        loaded = joblib.load(tmp_path / "model.joblib")
        np.testing.assert_array_equal(loaded.predict_proba(SETS), model.predict_proba(SETS))
        assert model.score(SETS, LABELS) > 0.9
    assert all(map(torch.equal, before, pool.parameters()))


def test_no_backbone_pools_the_features_as_they_are():
    model = SetClassifier("max", backbone="none", epochs=1).fit(SETS, LABELS)
    np.testing.assert_allclose(model.transform(SETS), [x.max(axis=0) for x in SETS], rtol=1e-6)
    assert len(model.get_feature_names_out()) == 2


@pytest.mark.parametrize("shape", [(36,), (36, 1), (36, 2)])
def test_regression_in_the_targets_units(shape):
    spread = np.array([x.std(axis=0) for x in SETS])
    y = 1e9 + 10 * spread[:, : np.prod(shape) // 36].reshape(shape)
    model = SetRegressor(**SMALL | {"epochs": 12}, random_state=0).fit(SETS[:24], y[:24])
    assert model.predict(SETS).shape == shape
    assert model.score(SETS[24:], y[24:]) > 0.7


@pytest.mark.parametrize("seed", [None, 1])
def test_the_global_random_state_is_left_alone(seed):
    def states():
        return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    with torch.no_grad():
        models = [SetClassifier("sse", hidden=4, epochs=1, random_state=seed) for _ in range(2)]
        first, second = (model.fit(SETS, LABELS).transform(SETS) for model in models)
    assert states() == before
    assert np.array_equal(first, second) == (seed is not None)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_from_a_gpu_predicts_on_the_cpu(fitted):
    model = clone(fitted).set_params(device="cuda")
    on_gpu = model.fit([torch.tensor(x, device="cuda") for x in SETS], LABELS).predict_proba(SETS)
    np.testing.assert_allclose(
        model.set_params(device="cpu").predict_proba(SETS), on_gpu, atol=1e-4
    )


@pytest.mark.parametrize(
    ("sets", "labels", "options", "message"),
    [
        (SETS[0], LABELS[: len(SETS[0])], {}, "Pass one set as"),
        (SETS, LABELS[:5], {}, "5 labels for 36"),
        ([SETS[0], SETS[1][:, :1]], [0, 1], {}, "Set 1 has 1 features"),
        ([SETS[0], SETS[1][:0]], [0, 1], {}, "Set 1 has no instances"),
        ([SETS[0], SETS[1] * np.nan], [0, 1], {}, "Set 1: instance 0 has NaN"),
        ([SETS[0], SETS[1][:, 0]], [0, 1], {}, "Set 1 has the shape"),
        (SETS, np.linspace(0, 1, 36), {}, "continuous"),
        (SETS, LABELS, {"pool": "median"}, "Unknown pool"),
        (SETS, LABELS, {"batch_size": 0}, "Invalid `batch_size` 0"),
        (SETS, LABELS, {"pool": FSPoolAggregation(3)}, "width 64: that is `hidden`"),
        (SETS, pd.Series(["a", "b", None] * 12), {}, "Set 2 has no label"),
        (SETS, LABELS, {"lr": 1e30}, "Lower lr"),
    ],
)
def test_bad_input(sets, labels, options, message):
    with pytest.raises(ValueError, match=message):
        SetClassifier(**options).fit(sets, labels)
    with pytest.raises(NotFittedError):
        SetClassifier().predict(sets)


def test_compare_and_predict_take_lists_as_they_take_files(tmp_path):
    for n, x in enumerate(SETS):
        write_bag(tmp_path / f"set/{n}.npy", x)
    groups = np.arange(36) // 4
    lines = "".join(f"{n},{label},{groups[n]}\n" for n, label in enumerate(LABELS))
    folder = write(tmp_path / "set", {"labels.csv": "file,label,patient\n" + lines})
    (expected,) = compare(dataset=folder, **RUN)
    (row,) = compare(
        dataset=iter(SETS), labels=LABELS, groups=groups, out=tmp_path / "out", save=True, **RUN
    )
    assert timeless(row | {"dataset": "set", "name": 0, "comparison": 0}) == timeless(
        expected | {"name": 0, "comparison": 0}
    )
    folds = [read_csv(path) for path in tmp_path.glob("out/folds/*/*.csv")]
    (line,) = predict(tmp_path / "out", {"new": SETS[5]}, quiet=True)
    mean = np.mean([float(fold[5]["probability_wide"]) for fold in folds])
    assert (line["name"], line["probability_wide"]) == ("new", pytest.approx(mean, abs=1e-6))


def test_tables_in_memory_follow_the_rules_of_files():
    frames = {
        f"s{n}": pd.DataFrame(x, columns=["u", "v"]).assign(survival=n, donor=f"d{n // 4}")
        for n, x in enumerate(SETS)
    }
    labels = pd.DataFrame({"label": LABELS, "age": 50}, index=list(frames))[::-1]
    (row,) = compare(dataset=frames, labels=labels, **RUN)
    assert (row["num_features"], row["split"].partition("-")[0]) == (2, "grouped")
    assert row["mean"] > 0.8
    with pytest.raises(ValueError, match="no labels"):
        compare(dataset=SETS, **RUN)


def test_no_backbone_for_graphs_and_clouds(tmp_path):
    np.savez(tmp_path / "a.npz", points=RNG.normal(size=(12, 5, 3)), labels=[0, 1] * 6)
    options = RUN | {"backbone": "none", "head": "linear", "epochs": 1}
    assert compare(dataset=tmp_path / "a.npz", **options)[0]["parameters"] == 3 * 2 + 2
    graphs = {"dataset": toy_networkx() * 4, "labels": [0, 1] * 6, "features": "degree"}
    graphs |= {"groups": "none", "group_duplicates": False}
    assert compare(**graphs, **options)[0]["parameters"] == 300 * 2 + 2
