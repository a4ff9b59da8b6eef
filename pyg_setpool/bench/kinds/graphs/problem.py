"""A graph dataset with its features and folds, checked before any training."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.graphs.fold import GraphFold, evaluator
from pyg_setpool.bench.kinds.problem import Split, digest
from pyg_setpool.bench.kinds.splits import check_groups, given_split, make_splits
from pyg_setpool.bench.models.tasks import TASKS, has_both_labels
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.data.graphs.dataset import Fold, Graphs
from pyg_setpool.data.graphs.features import KINDS, choose_features


class GraphProblem:
    """The folds are the `given` ones, or else made from the `groups`, or else the dataset's own
    split, or else stratified."""

    def __init__(
        self,
        graphs: Graphs,
        settings: Settings,
        given: list[Fold] | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        if graphs.task == "classification" and len(graphs.classes) < 2:
            raise BenchError(f"{graphs.name} has only one class. Give it at least two labels.")
        if settings.features is not None:
            check_name("features", settings.features, KINDS)
        self.graphs, self.groups = graphs, groups
        self.features = choose_features(graphs, settings.features)
        self.protocol = PROTOCOLS[settings.protocol]
        self.kind = "given" if given else "stratified" if groups is None else "grouped"
        if self.kind == "stratified" and graphs.split:
            self.kind, given = "own", [graphs.split]
        self.given = [given_split(*fold, self.protocol.validate) for fold in given or []]
        if groups is not None:
            check_groups(self.given, groups)
        if settings.standardize is None:
            settings = replace(settings, standardize=self.protocol.standardize)
        folds = len(self.given) or settings.folds
        self.settings = replace(settings, features=self.features.kind, folds=folds)

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        graphs, split = self.graphs, self.kind
        if split == "given":
            split += f"-{digest([fold.digest() for fold in self.given])}"
        elif self.groups is not None:
            split += f"-{digest(self.groups.tolist())}"
        ogb = graphs.ogb_name
        return {
            "dataset": graphs.name,
            "data_hash": graphs.digest(),
            "task": graphs.task,
            "metric": evaluator(ogb).eval_metric if ogb else TASKS[graphs.task].metric,
            "split": split,
            "num_graphs": len(graphs),
            "num_outputs": graphs.num_outputs,
            "num_features": self.features.width,
        }

    def splits(self, seed: int) -> list[Split]:
        graphs, folds, validate = self.graphs, self.settings.folds, self.protocol.validate
        splits = self.given or make_splits(
            graphs.name, self._strata(), folds, seed, validate, self.groups
        )
        for fold, split in enumerate(splits if graphs.task == "binary" else []):
            for part, ids in split.parts().items():
                if len(ids) and not has_both_labels(graphs.y[ids]).any():
                    raise BenchError(
                        f"In fold {fold} of {graphs.name}, no task has both labels among the "
                        f"{part} graphs, so ROC-AUC is undefined. Change --folds or --splits."
                    )
        return splits

    def fold(self, split: Split, device: str) -> GraphFold:
        fold = GraphFold(self.graphs, self.features, self.settings, split, device)
        fold.task.targets = self.graphs.targets
        return fold

    def cost(self) -> int:
        return int(self.graphs.ptr[-1]) + 1

    def summary(self) -> list[str]:
        graphs, features, settings = self.graphs, self.features, self.settings
        outputs = "classes" if graphs.classes else f"{graphs.task} task(s)"
        scaled = settings.standardize and features.values.size and features.kind != "atoms"
        folds = "the dataset's own split" if self.kind == "own" else f"{settings.folds} {self.kind}"
        lines = [
            f"{graphs.name}: {len(graphs)} graphs, {graphs.num_outputs} {outputs}, "
            f"{graphs.sizes.mean():.1f} nodes and "
            f"{graphs.adjacency.nnz / 2 / len(graphs):.1f} edges on average",
            f"Features: {features.kind}, {features.width} wide, "
            f"{'standardized' if scaled else 'unscaled'}. Folds: {folds}",
        ]
        if graphs.adjacency.nnz == 0:
            lines.append("Note: there are no edges, so each node is encoded alone.")
        if empty := np.count_nonzero(graphs.sizes == 0):
            lines.append(f"Note: {empty} graph(s) have no nodes.")
        if graphs.classes and (small := np.count_nonzero(np.bincount(graphs.y) < settings.folds)):
            lines.append(f"Note: {small} class(es) have fewer graphs than folds.")
        return lines

    def _strata(self) -> np.ndarray:
        y, task = self.graphs.y, self.graphs.task
        if task == "binary":  # by the first task, where a missing label is a third class
            return np.nan_to_num(y[:, 0], nan=2).astype(np.int64)
        return y if task == "classification" else np.zeros(len(y), dtype=np.int64)
