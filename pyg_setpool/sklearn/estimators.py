"""A classifier and a regressor, on the model and the training loop of `pyg-setpool bench`."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d
from torch import Tensor, nn

from pyg_setpool import GlobalPool, GlobalPool2d
from pyg_setpool.bench.errors import DivergenceError, naming_keywords
from pyg_setpool.bench.kinds.bags import BagProblem
from pyg_setpool.bench.kinds.bags.fold import BagFold
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.run.machine import choose_devices
from pyg_setpool.bench.run.training import Trainer, build_model
from pyg_setpool.bench.settings import Settings, validating
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.layouts.align import align
from pyg_setpool.data.layouts.arrays import has_header, list_sets, set_names
from pyg_setpool.data.load import load, load_unlabelled
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.schema import Schema
from pyg_setpool.data.source import Source
from pyg_setpool.migrations import runs as migrations

_LOCK = threading.RLock()


@contextmanager
def _isolated() -> Iterator[None]:
    """Runs in float32 whatever the caller's modes, and restores the generators that training seeds.

    These are global, so threads take turns.
    """
    with (
        _LOCK,
        naming_keywords(),
        torch.random.fork_rng(devices=range(torch.cuda.device_count())),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda" if torch.cuda.is_available() else "cpu", enabled=False),
    ):
        python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
        dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002


class _SetEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A fitted estimator holds what `bench --save` stores for a fold: plain values and tensors."""

    def __init__(
        self,
        pool: str | nn.Module | type[nn.Module] = "learned_quantile",
        *,
        backbone: str = "mlp(dropout=0)",
        hidden: int = 64,
        layers: int = 3,
        head: str = "mlp",
        epochs: int = 30,
        batch_size: int = 32,
        lr: float = 0.005,
        weight_decay: float = 0.0,
        standardize: bool | None = None,
        device: str | torch.device | None = None,
        random_state: Any = None,
    ) -> None:
        self.pool, self.backbone, self.hidden, self.layers = pool, backbone, hidden, layers
        self.head, self.epochs, self.batch_size = head, epochs, batch_size
        self.lr, self.weight_decay, self.standardize = lr, weight_decay, standardize
        self.device, self.random_state = device, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        return tags

    def transform(self, X: Any) -> np.ndarray:
        """Returns the pooled vectors, ``[sets, width]``: the input of the model's head.

        With ``backbone="none"`` they pool the features as the model sees them. A feature so far
        from 0 that float32 would erase its differences, such as a timestamp, is centred first.
        """
        return self._apply(X, with_head=False).numpy()

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Trains, and returns the pooled vectors of ``X``."""
        X = list(X) if isinstance(X, Iterator) else X
        return self.fit(X, y).transform(X)

    @_isolated()
    def _fit(self, sets: list[Any], labels: np.ndarray, task: str) -> None:
        settings = self._settings()
        BagProblem.check(settings)
        source = _source(sets, [], labels=labels, task=task)
        problem = BagProblem(load(source), settings, source)
        pool = self.pool.pool if isinstance(self.pool, GlobalPool | GlobalPool2d) else self.pool
        fold = self._fold(problem, pool if callable(pool) else None)
        seed = np.random.SeedSequence().entropy
        if self.random_state is not None:
            seed = int(check_random_state(self.random_state).randint(2**31))

        trainer = Trainer(fold, "", problem.settings, (seed,))  # type: ignore[arg-type]
        try:
            while not trainer.done:
                trainer.run_epoch()
        except DivergenceError:
            raise ValueError(
                f"The loss stopped being finite. Lower lr={self.lr}, or scale the features."
            ) from None
        model: Any = trainer.model.eval().cpu()
        self.loss_curve_ = trainer.curves["train"]["loss"]
        self.n_features_in_, self._n_features_out = problem.data.width, model.width
        self._inputs = fold.inputs() | {"format_version": migrations.FORMAT_VERSION}
        self._facts, self._weights = problem.facts(), model.state_dict()
        self._pool_module = model.pool if callable(pool) else None
        self.__dict__.pop("feature_names_in_", None)
        if has_header(sets[0]):
            self.feature_names_in_ = sets[0].columns.to_numpy(object)

    @_isolated()
    @torch.no_grad()
    def _apply(self, X: Any, with_head: bool = True) -> Tensor:
        check_is_fitted(self, "loss_curve_")
        inputs = migrations.upgrade_inputs(self._inputs, {"data": self._facts})
        source = _source(list_sets(X), list(getattr(self, "feature_names_in_", ())))
        data = load_unlabelled(source, Schema.from_dict(inputs["schema"]))
        problem = BagProblem(data, Settings(**inputs["settings"]), source)
        fold = self._fold(problem, self._pool_module)
        model: Any = build_model(fold).eval()
        model.load_state_dict(self._weights)
        pooled = torch.cat([fold.pool(model, ids) for ids in fold.batches(fold.split.train)])
        return (model.head(pooled) if with_head else pooled).cpu()

    def _settings(self) -> Settings:
        values = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params(deep=False).items()
            if name not in ("pool", "device", "random_state")
        }
        pool = "mean" if callable(self.pool) else plugins.name_of(self.pool)
        with validating():
            return Settings(**values, pool=str(parse(pool)))

    def _fold(self, problem: BagProblem, pool: Callable[..., Any] | None) -> BagFold:
        everything = Split(np.arange(len(problem.data)), np.arange(0), np.arange(0))
        fold = problem.fold(everything, choose_devices(str(self.device or "auto"), 1)[0])
        fold.pool_module = pool
        return fold


class SetClassifier(ClassifierMixin, _SetEstimator):
    """Classifies sets with an MLP on each element, a pool and a head.

    ``X`` is a sequence of ``[n_i, d]`` NumPy arrays, tensors or DataFrames, or one array
    ``[sets, n, d]``. If a dictionary or a Series' index names the sets, labels that have names are
    matched by them. All of ``X`` is trained on, with Adam and a cosine schedule. The global random
    state is left as it was.

    Args:
        pool: A name with any options, such as ``"pswe(slices=32)"``, a class, or a module for
            inputs of width ``hidden``, which is copied.
        backbone: ``"mlp"`` with any options, such as ``"mlp(norm=layer)"``, or ``"none"`` to pool
            the features as they are.
        hidden: The width of the layers.
        layers: The number of residual layers after the input layer.
        head: ``"mlp"`` or ``"linear"``.
        epochs: The passes over the data.
        batch_size: The sets per step.
        lr: The initial learning rate.
        weight_decay: Adam's L2 penalty.
        standardize: Whether to scale each feature by its mean and deviation in training. The
            default does, except with ``backbone="none"``.
        device: A torch device. The default is a GPU, if there is one.
        random_state: Seeds the weights, the batches and dropout. The default is a new seed.

    Attributes:
        classes_: The labels, in the order of the columns of ``predict_proba``.
        loss_curve_: The mean training loss of each epoch.

    Examples:
        >>> import numpy as np
        >>> rng, labels = np.random.default_rng(0), ["narrow", "wide"] * 20
        >>> sets = [rng.normal(0, 1 + 4 * (label == "wide"), (30, 2)) for label in labels]
        >>> model = SetClassifier(epochs=10, random_state=0).fit(sets, labels)
        >>> model.predict([rng.normal(0, 5, (50, 2))]).tolist()
        ['wide']
    """

    def fit(self, X: Any, y: Any) -> "SetClassifier":
        """Trains on the sets ``X`` and one label per set."""
        sets, y = _sets_and_labels(X, y)
        y = column_or_1d(y, warn=True)
        if (missing := pd.isna(y)).any():
            raise ValueError(f"Set {missing.argmax()} has no label. Fill it in, or remove the set.")
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        self._fit(sets, codes, "classification")
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns ``[sets, classes]``."""
        return self._apply(X).double().softmax(dim=1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Returns the most probable label of each set."""
        codes = self._apply(X).argmax(dim=1).numpy()
        return self.classes_[codes]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy. Labels are matched to sets as in ``fit``."""
        return super().score(*_sets_and_labels(X, y), sample_weight)


class SetRegressor(RegressorMixin, _SetEstimator):
    """Predicts one or more numbers per set. It takes the arguments of `SetClassifier`.

    The loss is the squared error on standardised targets, and predictions have the units of ``y``.
    """

    def fit(self, X: Any, y: Any) -> "SetRegressor":
        """Trains on the sets ``X`` and the targets ``[sets]`` or ``[sets, targets]``."""
        sets, y = _sets_and_labels(X, y)
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        mean = y.mean(axis=0)  # subtracted in float64, since the model computes in float32
        self._fit(sets, y - mean, "regression")
        self._target_mean = mean
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns one row or number per set, as ``y`` had."""
        out = self._apply(X).double().numpy()
        return out.reshape(len(out), *self._target_mean.shape) + self._target_mean

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns R². Targets are matched to sets as in ``fit``."""
        return super().score(*_sets_and_labels(X, y), sample_weight)


def _sets_and_labels(X: Any, y: Any) -> tuple[list[Any], Any]:
    sets = list_sets(X)
    y = align(y, *set_names(X, len(sets)), "labels")
    return sets, y.detach().cpu().numpy() if isinstance(y, Tensor) else y


def _source(sets: list[Any], names: list[str], **options: Any) -> Source:
    """Every column of a DataFrame is a feature. They are ordered as `names`, or as in set 0."""
    if has_header(sets[0]):
        names = names or list(sets[0])
        for n, one in enumerate(sets):
            if set(one.columns) != set(names):
                raise ValueError(f"Set {n} has the columns {list(one)}. Give it {names}.")
        sets = [one[names].to_numpy() for one in sets]
    return Source(sets, notify=lambda line: None, **options)
