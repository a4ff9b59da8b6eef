"""How the epoch to report is chosen from the folds' learning curves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pyg_setpool.bench.results.metrics import METRICS

Curves = dict[str, dict[str, list[float]]]  # curves["test"]["accuracy"][epoch]


def best_on_validation(curves: Curves, metric: str) -> int:
    """Errica et al., 2020. Small validation sets often tie on accuracy: then the NLL decides."""
    validation = curves["validation"]
    score = METRICS[metric].sign * np.array(validation[metric])
    return int(np.lexsort((validation.get("nll", -score), -score))[0])


def _each_on_validation(folds: list[Curves], metric: str) -> list[int]:
    return [best_on_validation(curves, metric) for curves in folds]


def _best_on_average(folds: list[Curves], metric: str) -> list[int]:
    """Xu et al., 2019: one epoch for all folds, chosen on the very scores that are reported."""
    score = METRICS[metric].sign * np.mean([curves["test"][metric] for curves in folds], axis=0)
    return [int(score.argmax())] * len(folds)


@dataclass(frozen=True)
class Protocol:
    choose_epochs: Callable[[list[Curves], str], list[int]]
    validate: bool  # without a validation split, scores are optimistic
    standardize: bool  # the default of --standardize


PROTOCOLS = {
    "fair": Protocol(_each_on_validation, validate=True, standardize=True),
    "paper": Protocol(_best_on_average, validate=False, standardize=False),
}
