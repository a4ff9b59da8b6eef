"""Reads the extra measurements that a kind of data stores under a fold's "study"."""

from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.bench.results.metrics import calibration_error
from pyg_setpool.bench.results.store import Record, Row


class Result(NamedTuple):
    """A complete row with its folds. A section of their studies is a list or a dict of entries."""

    label: str
    row: Row
    records: list[Record]  # ordered by seed, then fold

    def section(self, name: str) -> Any:
        """Returns that section of the first fold, or None."""
        return self.records[0]["study"].get(name)

    def levels(self, section: str, key: str) -> list[Any]:
        """Returns the distinct values of `key` in a list of entries."""
        return list(dict.fromkeys(entry[key] for entry in self.section(section)))

    def values(self, section: str, score: str, **where: Any) -> np.ndarray:
        """Returns `[folds, entries]` for the entries of a list that match `where`.

        ECE is pooled over the folds if they allow it, and is then `[seeds, entries]`.
        """
        lists = [record["study"][section] for record in self.records]
        if score == "ece" and all("calibration" in entries[0] for entries in lists):
            gaps = self.values(section, "calibration", **where)
            by_seed = gaps.reshape(len(self.row["seeds"]), -1, *gaps.shape[1:]).sum(axis=1)
            return np.apply_along_axis(calibration_error, -1, by_seed)
        return np.array([[e[score] for e in one if where.items() <= e.items()] for one in lists])

    def by_key(self, section: str, score: str | None = None) -> dict[str, np.ndarray]:
        """Returns `[folds]` for each entry of a dict. Without `score`, the entries are numbers."""
        dicts = [record["study"][section] for record in self.records]
        return {
            key: np.array([d[key][score] if score else d[key] for d in dicts]) for key in dicts[0]
        }
