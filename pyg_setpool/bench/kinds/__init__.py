"""The kinds of data. The first that is sure of a dataset takes it."""

import math

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.bags import BagProblem
from pyg_setpool.bench.kinds.clouds import CloudProblem
from pyg_setpool.bench.kinds.clustering import ClusteringProblem
from pyg_setpool.bench.kinds.graphs import GraphProblem
from pyg_setpool.bench.kinds.images import ImageProblem
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.settings import check_name
from pyg_setpool.data.dataset import Source

KINDS: dict[str, type[Problem]] = {
    "clustering": ClusteringProblem,
    "graphs": GraphProblem,
    "bags": BagProblem,
    "clouds": CloudProblem,
    "images": ImageProblem,
}


def choose_kind(source: Source) -> str:
    """The kind that has by far the most files, unless one is sure."""
    if source.kind is not None:
        check_name("kind", source.kind, KINDS)
        return source.kind
    counts = {}
    for name, problem in KINDS.items():
        counts[name] = problem.claims(source)
        if counts[name] == math.inf:
            return name
    first, second, *_ = sorted(counts, key=lambda name: (-counts[name], name != "graphs"))
    if counts[second] > max(3, counts[first] / 100):
        raise BenchError(
            f"{source.dataset} could be {counts[first]} {first} or {counts[second]} {second}. "
            f"Choose with --kind {first} or --kind {second}."
        )
    return first
