"""Train one model on one fold."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from pyg_setpool.bench.batches import Batch, Batcher
from pyg_setpool.bench.model import Classifier
from pyg_setpool.bench.protocols import Curve, Epoch, Score
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.splits import Split
from pyg_setpool.data.features import Features
from pyg_setpool.data.graphs import Graphs


def train_fold(
    graphs: Graphs,
    features: Features,
    split: Split,
    settings: Settings,
    advance: Callable[[int], None] = lambda epochs: None,
) -> Curve | None:
    """The scores after each epoch, or None if training diverged."""
    if settings.standardize:
        features = features.standardized(graphs.nodes(split.train))
    batcher = Batcher(graphs, features, settings.device)
    set_size = max(1, round(graphs.sizes[split.train].mean()))
    torch.manual_seed(split.seed)
    shuffler = np.random.default_rng(split.seed)  # apart from torch's, which the pools draw on
    model = Classifier(settings, features.width, len(graphs.classes), set_size).to(settings.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=settings.lr, fused=True)

    def score(ids: np.ndarray) -> Score:
        return evaluate(model, batcher.batches(ids, settings.batch_size))

    curve: Curve = []
    for _ in range(settings.epochs):
        batches = batcher.batches(shuffler.permutation(split.train), settings.batch_size)
        loss = _train_epoch(model, optimizer, batches)
        epoch = Epoch(score(split.validation) if len(split.validation) else None, score(split.test))
        # The argmax of NaN logits is a class like any other, so accuracy alone would hide them.
        if not math.isfinite(loss + sum(part.loss for part in epoch if part)):
            advance(settings.epochs - len(curve))
            return None
        curve.append(epoch)
        advance(1)
    return curve


@torch.no_grad()
def evaluate(model: nn.Module, batches: Iterable[Batch]) -> Score:
    model.eval()
    outputs = [(model(batch), batch.y) for batch in batches]
    logits, y = (torch.cat(parts) for parts in zip(*outputs, strict=True))
    return Score(int((logits.argmax(dim=1) == y).sum()) / len(y), F.cross_entropy(logits, y).item())


def _train_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[Batch]
) -> float:
    model.train()
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch), batch.y)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()
