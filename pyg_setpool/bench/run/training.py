"""Trains one model on one fold, an epoch at a time."""

import copy
import math
import random
import time
from typing import Any

import numpy as np
import torch

from pyg_setpool.bench.errors import DivergenceError
from pyg_setpool.bench.kinds.problem import Fold
from pyg_setpool.bench.results.metrics import METRICS, Scores
from pyg_setpool.bench.results.protocols import Curves, best_on_validation
from pyg_setpool.bench.settings import Settings
from pyg_setpool.ops.backend import use_backend


class InitialLossError(DivergenceError):
    """The loss of the untrained model is not finite."""


class Trainer:
    """Trains a fold's model with Adam, and remembers the weights of the best epoch.

    Each epoch reseeds every generator from `(seed, epoch)`. So the weights, the optimizer and the
    curves are the whole state, and a resumed run equals an uninterrupted one on any device.
    """

    def __init__(self, fold: Fold, metric: str, settings: Settings, seed: tuple[int, ...]) -> None:
        self.fold, self.metric, self.settings, self.seed = fold, metric, settings, seed
        self._reseed(0)
        self.model = build_model(fold)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), settings.lr, weight_decay=settings.weight_decay, fused=True
        )
        self.last_epoch = settings.epochs
        self.curves: Curves = {}
        # Its "epoch", "weights" and "calibration". Without validation data, the latest epoch.
        self.best_epoch: dict[str, Any] = {}

    @property
    def epoch(self) -> int:
        """The number of finished epochs."""
        return count_epochs(self.curves)

    @property
    def done(self) -> bool:
        since_best = self.epoch - self.best_epoch.get("epoch", 0)
        return self.epoch == self.last_epoch or since_best == self.settings.patience

    def best_score(self) -> tuple[float, float]:
        """Returns the best epoch's validation score, and its NLL for ties. Higher is better."""
        index = self.best_epoch["epoch"] - 1
        scores = {name: values[index] for name, values in self.curves["validation"].items()}
        return METRICS[self.metric].sign * scores[self.metric], -scores.get("nll", 0)

    def run_epoch(self) -> None:
        rng = self._reseed(self.epoch + 1)
        self.optimizer.param_groups[0]["lr"] = self._learning_rate()
        train = self._train(rng)
        with torch.no_grad():
            splits = {"train": train, **self.fold.evaluate(self.model.eval())}
        if not all(math.isfinite(value) for scores in splits.values() for value in scores.values()):
            raise DivergenceError
        for split, scores in splits.items():
            for name, value in scores.items():
                rounded = value if name == self.metric else float(f"{value:.6g}")  # smaller files
                self.curves.setdefault(split, {}).setdefault(name, []).append(rounded)

        validated = "validation" in splits
        if not validated or best_on_validation(self.curves, self.metric) + 1 == self.epoch:
            # Without validation data the epoch is chosen later, so each one's calibration is kept.
            calibration = {} if validated else self.best_epoch.get("calibration", {})
            if latest := self.fold.calibration():
                calibration = calibration | {str(self.epoch): latest}
            weights = copy.deepcopy(self.model.state_dict())
            self.best_epoch = {"epoch": self.epoch, "weights": weights, "calibration": calibration}

    @torch.no_grad()
    def predict(self) -> dict[str, list[Any]]:
        return self.fold.predictions(self._restore_best())

    @torch.no_grad()
    def study(self) -> dict[str, Any]:
        return self.fold.study(self._restore_best())

    def state_dict(self) -> dict[str, Any]:
        states = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        return states | {"curves": self.curves, "best_epoch": self.best_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.curves, self.best_epoch = state["curves"], state["best_epoch"]

    def _learning_rate(self) -> float:
        settings = self.settings
        if settings.lr_step:
            return settings.lr * 0.5 ** (self.epoch // settings.lr_step)
        if settings.schedule == "cosine":
            return settings.lr * ((1 + math.cos(math.pi * self.epoch / settings.epochs)) / 2)
        return settings.lr

    def _restore_best(self) -> torch.nn.Module:
        self._reseed(0)
        self.model.load_state_dict(self.best_epoch["weights"])
        return self.model.eval()

    def _train(self, rng: np.random.Generator) -> Scores:
        start, losses = time.perf_counter(), []
        for loss in self.fold.losses(self.model.train(), rng):
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            losses.append(loss.detach())
        if self.epoch == 0 and not losses[0].isfinite():
            raise InitialLossError
        mean = torch.stack(losses).mean().item()  # also synchronises with a GPU
        return {"loss": mean, "seconds": time.perf_counter() - start}

    def _reseed(self, epoch: int) -> np.random.Generator:
        """Seeds the global generators, and returns a separate one for the batches."""
        rng = np.random.default_rng([epoch, *self.seed])
        seed = int(rng.integers(2**63))
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002  (a user's class may use it)
        return rng


def build_model(fold: Fold) -> torch.nn.Module:
    """Builds under the torch backend: layers run once on the CPU, where GPU kernels cannot."""
    with use_backend("torch"):
        return fold.model()


def count_epochs(curves: Curves) -> int:
    return len(curves["train"]["loss"]) if curves else 0
