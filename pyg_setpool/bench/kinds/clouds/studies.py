"""The studies of a row's folds, gathered for tables and pictures."""

from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.bench.results.metrics import calibration_error
from pyg_setpool.bench.results.store import Row
from pyg_setpool.bench.results.tables import Folds, labels

SCORES = ("accuracy", "nll", "ece")


class Model(NamedTuple):
    label: str
    row: Row
    studies: list[dict[str, Any]]  # one for each fold, seed by seed

    def levels(self, part: str, key: str) -> list[Any]:
        return list(dict.fromkeys(entry[key] for entry in self.studies[0][part]))

    def values(self, part: str, key: str, **where: Any) -> np.ndarray:
        """`[folds, entries]`, of the entries that match. ECE is pooled: `[seeds, entries]`."""
        if key == "ece" and all("calibration" in study[part][0] for study in self.studies):
            gaps = self.values(part, "calibration", **where)
            by_seed = gaps.reshape(len(self.row["seeds"]), -1, *gaps.shape[1:]).sum(axis=1)
            return np.apply_along_axis(calibration_error, -1, by_seed)
        return np.array(
            [
                [entry[key] for entry in study[part] if where.items() <= entry.items()]
                for study in self.studies
            ]
        )

    def by_severity(self, key: str) -> dict[int, np.ndarray]:
        """Severity 0 is the clean test set."""
        clean = self.values("sizes", key, points=self.row["settings"]["points"])
        severities = sorted(self.levels("corruptions", "severity"))
        return {0: clean} | {s: self.values("corruptions", key, severity=s) for s in severities}

    def dropout(self, key: str, points: int) -> np.ndarray:
        """`[rates, samples]`, the mean over folds."""
        scores = self.values("dropout", key, points=points).mean(0)
        return scores.reshape(len(self.levels("dropout", "rate")), -1)


def gather(rows: list[Row], folds: Folds) -> list[Model]:
    return [
        Model(label, row, [record["study"] for record in folds[row["name"]]])
        for label, row in zip(labels(rows), rows, strict=True)
    ]


def having(part: str, models: list[Model]) -> list[Model]:
    return [model for model in models if model.studies[0].get(part)]
