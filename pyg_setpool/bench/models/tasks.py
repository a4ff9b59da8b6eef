"""Classification, binary labels and regression: the head, loss, scores and predictions of each."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyg_setpool.bench.results.metrics import Scores, calibration_error, calibration_gaps
from pyg_setpool.bench.settings import Settings

Columns = dict[str, list[Any]]
Names = tuple[str, ...]


class Task(ABC):
    """All methods but `loss` and `combine` take the outputs of a whole split, as CPU float64."""

    metrics: tuple[str, ...]  # those that can be reported, the default first

    def __init__(self, y_train: np.ndarray, classes: Names, targets: Names = ()) -> None:
        self.classes, self.outputs = classes, len(classes) or y_train.shape[1]
        self.targets = targets  # the names of several outputs, which are otherwise numbered

    def head(self, width: int, settings: Settings) -> nn.Module:
        if settings.head == "linear":
            return self._last_layer(width)
        hidden = settings.hidden
        return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), self._last_layer(hidden))

    def _last_layer(self, width: int) -> nn.Module:
        return nn.Linear(width, self.outputs)

    @abstractmethod
    def loss(self, out: Tensor, y: Tensor) -> Tensor: ...

    @abstractmethod
    def scores(self, out: Tensor, y: Tensor) -> Scores:
        """Returns the scores that are always stored."""

    def score(self, metric: str, out: Tensor, y: Tensor) -> float:
        """Returns one of the `metrics` that `scores` omits."""
        raise NotImplementedError

    def gaps(self, out: Tensor, y: Tensor) -> np.ndarray | None:
        """Returns `calibration_gaps`, if the outputs are probabilities."""
        return None

    @abstractmethod
    def constant(self, y: Tensor) -> Tensor:
        """Returns `[outputs]`, the constant prediction that fits the labels `y` best."""

    @abstractmethod
    def columns(self, out: Tensor, y: Tensor) -> Columns:
        """Returns the labels and the predictions as the columns of a table."""

    @abstractmethod
    def averaged(self, outs: Tensor) -> Columns:
        """Returns the mean prediction of several models, from `[models, examples, outputs]`."""

    @staticmethod
    @abstractmethod
    def combine(outs: Tensor) -> Tensor:
        """Returns the outputs of one model that makes that mean prediction. It keeps gradients."""


class Classification(Task):
    metrics = "accuracy", "rocauc", "ap", "nll"

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(out, y)

    def scores(self, out: Tensor, y: Tensor) -> Scores:
        accuracy = (out.argmax(dim=1) == y).double().mean().item()
        ece = calibration_error(self.gaps(out, y))
        return {"accuracy": accuracy, "nll": self.loss(out, y).item(), "ece": ece}

    def gaps(self, out: Tensor, y: Tensor) -> np.ndarray:
        hit = out.argmax(dim=1) == y
        return calibration_gaps(out.softmax(dim=1).amax(dim=1).numpy(), hit.numpy())

    def constant(self, y: Tensor) -> Tensor:
        # Half an example keeps the loss finite on a class that training lacks.
        return y.bincount(minlength=self.outputs).double().clamp(min=0.5).log()

    def score(self, metric: str, out: Tensor, y: Tensor) -> float:
        """Scores the second class if there are two, and otherwise each class against the rest."""
        first = int(self.outputs == 2)
        return _ranking_score(
            metric, out.log_softmax(1)[:, first:], F.one_hot(y, self.outputs)[:, first:]
        )

    def columns(self, out: Tensor, y: Tensor) -> Columns:
        return {"label": [self.classes[i] for i in y.tolist()]} | self.averaged(out[None])

    def averaged(self, outs: Tensor) -> Columns:
        probs = outs.softmax(dim=2).mean(dim=0)
        named = zip(self.classes, probs.T, strict=True)
        predicted: Columns = {"prediction": [self.classes[i] for i in probs.argmax(1).tolist()]}
        return predicted | {f"probability_{name}": _numbers(column) for name, column in named}

    @staticmethod
    def combine(outs: Tensor) -> Tensor:
        return outs.log_softmax(dim=2).logsumexp(dim=0) - math.log(len(outs))


class Binary(Task):
    """One or more yes-or-no labels. A missing one is NaN, and is ignored."""

    metrics = "rocauc", "ap", "accuracy", "nll"

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        known = ~y.isnan()
        target = y.where(known, 0).to(out.dtype)
        losses = F.binary_cross_entropy_with_logits(out, target, reduction="none")
        return (losses * known).sum() / known.sum().clamp(min=1)

    def scores(self, out: Tensor, y: Tensor) -> Scores:
        area, ece = _ranking_score("rocauc", out, y), calibration_error(self.gaps(out, y))
        return {"rocauc": area, "nll": self.loss(out, y).item(), "ece": ece}

    def gaps(self, out: Tensor, y: Tensor) -> np.ndarray:
        known = ~y.isnan()
        return calibration_gaps(out.sigmoid()[known].numpy(), y[known].numpy())

    def constant(self, y: Tensor) -> Tensor:
        yes, no = ((y == label).sum(dim=0).double().clamp(min=0.5) for label in (1, 0))
        return (yes / no).log()

    def score(self, metric: str, out: Tensor, y: Tensor) -> float:
        if metric == "accuracy":
            return ((out > 0) == y)[~y.isnan()].double().mean().item()
        return _ranking_score(metric, out, y)

    def columns(self, out: Tensor, y: Tensor) -> Columns:
        return _by_task(self.targets, label=y, probability=out.sigmoid())

    def averaged(self, outs: Tensor) -> Columns:
        probs = outs.sigmoid().mean(dim=0)
        return _by_task(self.targets, prediction=(probs > 0.5).long(), probability=probs)

    @staticmethod
    def combine(outs: Tensor) -> Tensor:
        return (-F.softplus(-outs)).logsumexp(dim=0) - (-F.softplus(outs)).logsumexp(dim=0)


class Regression(Task):
    """Trains on standardised targets, and reports scores in their original units.

    A missing target is NaN, and is ignored.
    """

    metrics = "rmse", "mae"

    def __init__(self, y_train: np.ndarray, classes: Names, targets: Names = ()) -> None:
        super().__init__(y_train, classes, targets)
        y = np.ma.masked_invalid(y_train.astype(np.float64))
        self.shift = torch.tensor(y.mean(axis=0).filled(0)).float()
        self.scale = torch.tensor(
            np.ma.where(y.ptp(axis=0) > 0, y.std(axis=0), 1).filled(1)
        ).float()

    def _last_layer(self, width: int) -> nn.Module:
        return _ScaledLinear(width, self.shift, self.scale)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        known = ~y.isnan()
        squares = ((out - y.where(known, 0)) / self.scale.to(out.device) * known).square()
        return squares.mean() / known.to(out.dtype).mean()

    def scores(self, out: Tensor, y: Tensor) -> Scores:
        error = out - y
        rmse = error.square().nanmean(dim=0).sqrt().nanmean()  # task by task, as in ogb
        return {"rmse": rmse.item(), "mae": error.abs().nanmean().item()}

    def constant(self, y: Tensor) -> Tensor:
        return y.double().nanmean(dim=0).nan_to_num()  # NaN, if a target is never given

    def columns(self, out: Tensor, y: Tensor) -> Columns:
        return _by_task(self.targets, label=y, prediction=out)

    def averaged(self, outs: Tensor) -> Columns:
        return _by_task(self.targets, prediction=outs.mean(dim=0))

    @staticmethod
    def combine(outs: Tensor) -> Tensor:
        return outs.mean(dim=0)


TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "binary": Binary,
    "regression": Regression,
}


def has_both_labels(y: np.ndarray) -> np.ndarray:
    """Returns, for each binary task, whether ROC-AUC is defined."""
    return np.logical_and((y == 0).any(axis=0), (y == 1).any(axis=0))


def _ranking_score(metric: str, out: Tensor, y: Tensor) -> float:
    """Returns ROC-AUC or average precision, averaged over the columns that have both labels."""
    from sklearn.metrics import average_precision_score, roc_auc_score  # slow to load

    score, known = roc_auc_score if metric == "rocauc" else average_precision_score, ~y.isnan()
    areas = [
        score(y[known[:, task], task].numpy(), out[known[:, task], task].numpy())
        for task in np.flatnonzero(has_both_labels(y.numpy()))
    ]
    return float(np.mean(areas))


class _ScaledLinear(nn.Linear):
    shift: Tensor
    scale: Tensor

    def __init__(self, width: int, shift: Tensor, scale: Tensor) -> None:
        super().__init__(width, len(shift))
        self.register_buffer("shift", shift.clone())
        self.register_buffer("scale", scale.clone())

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * self.scale + self.shift


def _by_task(targets: Names, **tables: Tensor) -> Columns:
    return {
        name if table.size(1) == 1 else f"{name}_{task}": _numbers(column)
        for name, table in tables.items()
        for task, column in zip(targets or range(table.size(1)), table.T, strict=True)
    }


def _numbers(column: Tensor) -> list[float | None]:
    if not column.is_floating_point():
        return column.tolist()
    return [None if np.isnan(value) else float(f"{value:.7g}") for value in column.tolist()]
