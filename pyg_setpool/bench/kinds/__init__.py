"""The kinds of data: how each is batched, modelled and scored."""

from dataclasses import replace

from pyg_setpool.bench.kinds.bags import BagProblem
from pyg_setpool.bench.kinds.clouds import CloudProblem
from pyg_setpool.bench.kinds.clustering import ClusteringProblem
from pyg_setpool.bench.kinds.graphs import GraphProblem
from pyg_setpool.bench.kinds.images import ImageProblem
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.settings import check_name
from pyg_setpool.data.load import find_manifest
from pyg_setpool.data.source import Source

KINDS: dict[str, type[Problem]] = {
    "clustering": ClusteringProblem,
    "graphs": GraphProblem,
    "bags": BagProblem,
    "clouds": CloudProblem,
    "images": ImageProblem,
}


def choose_kind(source: Source) -> tuple[str, Source]:
    """Returns the dataset's kind, and the source with its manifest, so that it is listed once."""
    if source.kind is not None:
        check_name("kind", source.kind, KINDS)
    if source.kind == "clustering" or (source.kind is None and ClusteringProblem.applies(source)):
        return "clustering", source
    if (manifest := find_manifest(source)) is None:
        return "graphs", source  # only those are downloaded
    return manifest.kind, replace(source, dataset=manifest)
