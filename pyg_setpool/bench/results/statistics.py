"""The paired difference between two pools, and its interval."""

from collections import defaultdict
from typing import Any

import numpy as np
from scipy.special import stdtrit


def paired_difference(
    differences: list[float], splits: list[str], test_share: float
) -> dict[str, Any]:
    """The mean of `differences`, each measured on the split named beside it, with a 95% interval.

    Training sets overlap, so the variance of the mean of J splits is taken as
    (1 / J + `test_share`) s^2 (Nadeau and Bengio, 2003), where `test_share` is test size over
    training size. Seeds that repeat a split are averaged first: they add no new test data.
    With a single split, the interval is Student's over the seeds, and speaks of that split only.
    """
    by_split = defaultdict(list)
    for split, difference in zip(splits, differences, strict=True):
        by_split[split].append(difference)
    corrected = len(by_split) > 1
    sample = np.array([np.mean(same) for same in by_split.values()] if corrected else differences)
    mean, count = float(sample.mean()), len(sample)
    if count == 1:
        return {"mean": mean, "low": None, "high": None, "corrected": False}
    variance = (1 / count + corrected * test_share) * sample.var(ddof=1)
    half = float(stdtrit(count - 1, 0.975) * np.sqrt(variance))
    return {"mean": mean, "low": mean - half, "high": mean + half, "corrected": corrected}
