"""One dataset, backbone and pool under cross-validation: one row of results."""

import platform
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from pyg_setpool.bench.protocols import PROTOCOLS
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.splits import Split, make_splits
from pyg_setpool.bench.training import train_fold
from pyg_setpool.data.features import Features, choose_features
from pyg_setpool.data.graphs import Graphs
from pyg_setpool.ops.backend import choose_backend

FORMAT_VERSION = 1
_PACKAGES = ("pyg-setpool", "torch", "torch-geometric", "numba", "numpy", "scikit-learn")

Row = dict[str, Any]  # described in docs/command-line.md


@dataclass(frozen=True, eq=False)
class Experiment:
    graphs: Graphs
    features: Features
    splits: list[Split]
    settings: Settings

    @classmethod
    def plan(cls, graphs: Graphs, settings: Settings) -> "Experiment":
        """Settle the choices that `settings` leave open, and raise if the data does not fit."""
        protocol = PROTOCOLS[settings.protocol]
        features = choose_features(graphs, settings.features)
        splits = make_splits(graphs, settings.folds, settings.seed, protocol.validate)
        standardize = protocol.standardize if settings.standardize is None else settings.standardize
        settings = replace(settings, features=features.kind, standardize=standardize)
        return cls(graphs, features, splits, settings)

    def run(self, advance: Callable[[int], None] = lambda epochs: None) -> Row:
        graphs, settings, protocol = self.graphs, self.settings, PROTOCOLS[self.settings.protocol]
        start = time.perf_counter()
        curves = [
            train_fold(graphs, self.features, split, settings, advance) for split in self.splits
        ]
        sound = {fold: curve for fold, curve in enumerate(curves) if curve}
        chosen = protocol.choose_epochs(list(sound.values())) if sound else []
        scores: list[Any] = [None] * len(curves)
        epochs: list[int | None] = [None] * len(curves)
        for (fold, curve), epoch in zip(sound.items(), chosen, strict=True):
            scores[fold], epochs[fold] = curve[epoch].test.accuracy, epoch + 1

        complete = len(sound) == len(curves)  # a mean of the survivors would flatter
        return {
            "format_version": FORMAT_VERSION,
            "dataset": graphs.name,
            "backbone": settings.backbone,
            "pool": settings.pool,
            "protocol": settings.protocol,
            "optimistic": not protocol.validate,
            "metric": "accuracy",
            "mean": float(np.mean(scores)) if complete else None,
            "std": float(np.std(scores)) if complete else None,
            "scores": scores,
            "chosen_epochs": epochs,
            "num_graphs": len(graphs),
            "num_classes": len(graphs.classes),
            "features": self.features.kind,
            "num_features": self.features.width,
            "data_hash": graphs.digest(),
            "settings": asdict(settings),
            "backend": choose_backend(torch.device(settings.device)),
            "threads": torch.get_num_threads(),
            "seconds": round(time.perf_counter() - start, 2),
            "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        }
