"""How the epoch to report is chosen from the folds' learning curves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pyg_setpool.bench.results.metrics import METRICS

Curves = dict[str, dict[str, list[float]]]  # curves["test"]["accuracy"][epoch]


def best_on_validation(curves: Curves, metric: str) -> int:
    """Returns the index of the best epoch (Errica et al., 2020). The NLL breaks ties."""
    validation = curves["validation"]
    score = METRICS[metric].sign * np.array(validation[metric])
    return int(np.lexsort((validation.get("nll", -score), -score))[0])


def _each_on_validation(folds: list[Curves], metric: str) -> list[int]:
    return [best_on_validation(curves, metric) for curves in folds]


def _best_on_average(folds: list[Curves], metric: str) -> list[int]:
    """Chooses one epoch for all folds, on the test scores that are reported (Xu et al., 2019)."""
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
