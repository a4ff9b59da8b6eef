"""How the epoch to report is chosen from the folds' learning curves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Score(NamedTuple):
    accuracy: float
    loss: float


class Epoch(NamedTuple):
    validation: Score | None
    test: Score


Curve = list[Epoch]


def _best_on_validation(curves: list[Curve]) -> list[int]:
    """Errica et al., 2020. Small validation sets often tie on accuracy: then the loss decides."""
    scores = np.array([[epoch.validation for epoch in curve] for curve in curves])
    return np.lexsort((scores[..., 1], -scores[..., 0]))[:, 0].tolist()


def _best_on_average(curves: list[Curve]) -> list[int]:
    """Xu et al., 2019: one epoch for all folds, chosen on the very scores that are reported."""
    accuracy = np.array([[epoch.test.accuracy for epoch in curve] for curve in curves])
    return [int(accuracy.mean(axis=0).argmax())] * len(curves)


@dataclass(frozen=True)
class Protocol:
    choose_epochs: Callable[[list[Curve]], list[int]]
    validate: bool  # without a validation split, scores are optimistic
    standardize: bool  # the default of --standardize


PROTOCOLS = {
    "fair": Protocol(_best_on_validation, validate=True, standardize=True),
    "paper": Protocol(_best_on_average, validate=False, standardize=False),
}
