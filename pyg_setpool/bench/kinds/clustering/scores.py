"""Scores how well a mixture fits each task."""

import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.bench.errors import DivergenceError
from pyg_setpool.data.datasets.mixtures import Mixture, Tasks


def score_tasks(mixture: Mixture, tasks: Tasks, metric: str) -> dict[str, Tensor]:
    """Returns each task's ARI, and its mean log-likelihood or NLL as `metric` names."""
    joint = mixture.log_joint(tasks.x).cpu().double()
    fit = joint.logsumexp(2).mean(1)
    if not fit.isfinite().all():
        raise DivergenceError
    ari = adjusted_rand_index(tasks.labels, joint.argmax(2))
    return {metric: -fit if metric == "nll" else fit, "ari": ari}


def adjusted_rand_index(a: Tensor, b: Tensor) -> Tensor:
    """Returns the ARI of each row of two `[B, N]` labellings. scikit-learn's is not batched."""

    def pairs(counts: Tensor) -> Tensor:
        return (counts * (counts - 1)).flatten(1).sum(1) / 2

    table = F.one_hot(a).double().mT @ F.one_hot(b).double()
    both, in_a, in_b = pairs(table), pairs(table.sum(2)), pairs(table.sum(1))
    chance = in_a * in_b / max(1, a.size(1) * (a.size(1) - 1) // 2)
    agree = (both == in_a) & (both == in_b)  # also where the formula gives 0 / 0
    return ((both - chance) / ((in_a + in_b) / 2 - chance)).masked_fill(agree, 1)
