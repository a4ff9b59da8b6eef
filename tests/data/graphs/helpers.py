from pathlib import Path

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.graphs import read_graphs


def load(dataset, root=Path("data"), **options):
    return read_graphs(Source(dataset, root, **options))
