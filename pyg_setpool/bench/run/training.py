"""Train one model on one fold, an epoch at a time."""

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


class Trainer:
    """Each epoch seeds every generator afresh from `(seed, epoch)`. So the weights, the optimiser
    and the curves are the whole state, and a resumed run is an unbroken one on any device."""

    def __init__(self, fold: Fold, metric: str, settings: Settings, seed: tuple[int, ...]) -> None:
        self.fold, self.metric, self.settings, self.seed = fold, metric, settings, seed
        self._reseed(0)
        self.model = build_model(fold)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(),
            settings.lr,
            weight_decay=settings.weight_decay or 0,
            fused=True,
        )
        self.curves: Curves = {}
        self.kept: dict[str, Any] = {}  # the best epoch on validation, or else the latest

    @property
    def epoch(self) -> int:
        return count_epochs(self.curves)

    @property
    def done(self) -> bool:
        waited = self.epoch - self.kept.get("epoch", 0)
        return self.epoch == self.settings.epochs or waited == self.settings.patience

    def standing(self) -> tuple[float, float]:
        """How the kept weights do on validation data. Higher is better."""
        scores = {
            k: values[self.kept["epoch"] - 1] for k, values in self.curves["validation"].items()
        }
        return METRICS[self.metric].sign * scores[self.metric], -scores.get("nll", 0)

    def run_epoch(self) -> None:
        rng = self._reseed(self.epoch + 1)
        if step := self.settings.lr_step:
            self.optimizer.param_groups[0]["lr"] = self.settings.lr * 0.5 ** (self.epoch // step)
        if self.settings.schedule == "cosine":
            share = (1 + math.cos(math.pi * self.epoch / self.settings.epochs)) / 2
            self.optimizer.param_groups[0]["lr"] = self.settings.lr * share
        train = self._train(rng)
        with torch.no_grad():
            parts = {"train": train, **self.fold.evaluate(self.model.eval())}
        if not all(math.isfinite(value) for scores in parts.values() for value in scores.values()):
            raise DivergenceError
        for part, scores in parts.items():
            for name, value in scores.items():
                short = value if name == self.metric else float(f"{value:.6g}")  # small files
                self.curves.setdefault(part, {}).setdefault(name, []).append(short)
        if "validation" not in parts or (
            best_on_validation(self.curves, self.metric) + 1 == self.epoch
        ):
            # Without validation data, the epoch is chosen later, so each one's gaps are kept.
            gaps = {} if "validation" in parts else self.kept.get("calibration", {})
            if latest := self.fold.calibration():
                gaps = gaps | {str(self.epoch): latest}
            weights = copy.deepcopy(self.model.state_dict())
            self.kept = {"epoch": self.epoch, "weights": weights, "calibration": gaps}

    @torch.no_grad()
    def predict(self) -> dict[str, list[Any]]:
        return self.fold.predictions(self._final_model())

    @torch.no_grad()
    def study(self) -> dict[str, Any]:
        return self.fold.study(self._final_model())

    def state_dict(self) -> dict[str, Any]:
        states = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        return states | {"curves": self.curves, "kept": self.kept}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.curves, self.kept = state["curves"], state["kept"]

    def _final_model(self) -> torch.nn.Module:
        """Ends training: the model goes back to the kept weights."""
        self._reseed(0)
        self.model.load_state_dict(self.kept["weights"])
        return self.model.eval()

    def _train(self, rng: np.random.Generator) -> Scores:
        start, losses = time.perf_counter(), []
        for loss in self.fold.losses(self.model.train(), rng):
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            losses.append(loss.detach())
        mean = torch.stack(losses).mean().item()  # also waits for a GPU
        return {"loss": mean, "seconds": time.perf_counter() - start}

    def _reseed(self, epoch: int) -> np.random.Generator:
        """Returns a generator for the batches, apart from those that a model may draw on."""
        rng = np.random.default_rng([epoch, *self.seed])
        seed = int(rng.integers(2**63))
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002  (a user's class may draw on it)
        return rng


def build_model(fold: Fold) -> torch.nn.Module:
    """Its parts are tried out on the CPU before it moves, where a GPU's kernels cannot run."""
    with use_backend("torch"):
        return fold.model()


def count_epochs(curves: Curves) -> int:
    return len(curves["train"]["loss"]) if curves else 0
