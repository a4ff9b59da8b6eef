"""Kinds of label: the last layer, the loss, the scores and the predictions of each."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyg_setpool.bench.results.metrics import Scores, calibration_error

Columns = dict[str, list[Any]]
Names = tuple[str, ...]


class Task:
    """`scores` and `columns` take all of a part's outputs, on the CPU and in float64."""

    metric: str

    def __init__(self, y_train: np.ndarray, classes: Names, targets: Names = ()) -> None:
        self.classes, self.outputs = classes, len(classes) or y_train.shape[1]
        self.targets = targets  # the names of several outputs; without, their numbers

    def head(self, width: int) -> nn.Module:
        return nn.Linear(width, self.outputs)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def scores(self, out: Tensor, y: Tensor) -> Scores:
        raise NotImplementedError

    def columns(self, out: Tensor, y: Tensor) -> Columns:
        raise NotImplementedError


class Classification(Task):
    metric = "accuracy"

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(out, y)

    def scores(self, out: Tensor, y: Tensor) -> Scores:
        hit = (out.argmax(dim=1) == y).numpy()
        ece = calibration_error(out.softmax(dim=1).amax(dim=1).numpy(), hit)
        return {"accuracy": float(hit.mean()), "nll": self.loss(out, y).item(), "ece": ece}

    def columns(self, out: Tensor, y: Tensor) -> Columns:
        ids = {"label": y, "prediction": out.argmax(dim=1)}
        names = {key: [self.classes[i] for i in ids[key].tolist()] for key in ids}
        chances = zip(self.classes, out.softmax(dim=1).T, strict=True)
        return names | {f"probability_{name}": _numbers(column) for name, column in chances}


class Binary(Task):
    """One or more yes-or-no labels. A missing one is NaN, and counts nowhere."""

    metric = "rocauc"

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        known = ~y.isnan()
        target = y.where(known, 0).to(out.dtype)
        losses = F.binary_cross_entropy_with_logits(out, target, reduction="none")
        return (losses * known).sum() / known.sum().clamp(min=1)

    def scores(self, out: Tensor, y: Tensor) -> Scores:
        from sklearn.metrics import roc_auc_score  # slow to load

        known = ~y.isnan()
        areas = [
            roc_auc_score(y[known[:, task], task].numpy(), out[known[:, task], task].numpy())
            for task in np.flatnonzero(has_both_labels(y.numpy()))
        ]
        ece = calibration_error(out.sigmoid()[known].numpy(), y[known].numpy())
        return {"rocauc": float(np.mean(areas)), "nll": self.loss(out, y).item(), "ece": ece}

    def columns(self, out: Tensor, y: Tensor) -> Columns:
        return _by_task(self.targets, label=y, probability=out.sigmoid())


class Regression(Task):
    """Learns targets in units of their deviation over the training set, and reports their own."""

    metric = "rmse"

    def __init__(self, y_train: np.ndarray, classes: Names, targets: Names = ()) -> None:
        super().__init__(y_train, classes, targets)
        y = y_train.astype(np.float64)
        self.shift = torch.tensor(y.mean(axis=0)).float()
        self.scale = torch.tensor(np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), 1)).float()

    def head(self, width: int) -> nn.Module:
        return _ScaledLinear(width, self.shift, self.scale)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return ((out - y) / self.scale.to(out.device)).square().mean()

    def scores(self, out: Tensor, y: Tensor) -> Scores:
        error = out - y
        rmse = error.square().mean(dim=0).sqrt().mean()  # task by task, as ogb has it
        return {"rmse": rmse.item(), "mae": error.abs().mean().item()}

    def columns(self, out: Tensor, y: Tensor) -> Columns:
        return _by_task(self.targets, label=y, prediction=out)


TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "binary": Binary,
    "regression": Regression,
}


def has_both_labels(y: np.ndarray) -> np.ndarray:
    """For each binary task, whether ROC-AUC is defined."""
    return np.logical_and((y == 0).any(axis=0), (y == 1).any(axis=0))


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
    return [None if np.isnan(value) else float(f"{value:.7g}") for value in column.tolist()]
