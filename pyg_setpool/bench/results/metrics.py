"""The scores that are stored, and how they are shown."""

from typing import NamedTuple

import numpy as np

Scores = dict[str, float]  # by the names of `METRICS`


class Metric(NamedTuple):
    label: str
    sign: int  # 1 if higher is better, else -1
    percent: bool

    @property
    def heading(self) -> str:
        return f"{self.label} (%)" if self.percent else self.label

    @property
    def scale(self) -> int:
        return 100 if self.percent else 1

    def format(self, value: float, sign: str = "") -> str:
        return f"{self.scale * value:{sign}.{1 if self.percent else 3}f}"


METRICS = {
    "accuracy": Metric("Accuracy", 1, percent=True),
    "rocauc": Metric("ROC-AUC", 1, percent=True),
    "ap": Metric("AP", 1, percent=True),
    "rmse": Metric("RMSE", -1, percent=False),
    "mae": Metric("MAE", -1, percent=False),
    "nll": Metric("NLL", -1, percent=False),
    "ece": Metric("ECE", -1, percent=True),
    "log_likelihood": Metric("Log-likelihood", 1, percent=False),
    "ari": Metric("ARI", 1, percent=True),
}


def calibration_gaps(confidence: np.ndarray, hit: np.ndarray) -> np.ndarray:
    """Returns confidence minus hits, summed in each of 15 bins, then the number of predictions.

    The gaps of several test sets add up to those of their union.
    """
    return np.append(_binned(confidence, confidence - hit), len(hit))


def calibration_error(gaps: np.ndarray) -> float:
    """Returns the ECE (Guo et al., 2017): the mean gap between confidence and accuracy."""
    return float(np.abs(gaps[:-1]).sum() / gaps[-1])


def reliability(confidence: np.ndarray, hit: np.ndarray) -> dict[str, list[float]]:
    """Returns the sums in each bin of the ECE, for a reliability diagram."""
    return {
        "count": _binned(confidence, None).tolist(),
        "hits": _binned(confidence, hit).astype(np.int64).tolist(),
        "confidence": _binned(confidence, confidence).round(4).tolist(),
    }


def _binned(confidence: np.ndarray, weights: np.ndarray | None, bins: int = 15) -> np.ndarray:
    return np.bincount(np.minimum((confidence * bins).astype(np.int64), bins - 1), weights, bins)
