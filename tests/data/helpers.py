from pathlib import Path

from pyg_setpool.data import layouts
from pyg_setpool.data import load as loading
from pyg_setpool.data.source import Source


def load(dataset, root=Path("data"), **options):
    return loading.load(Source(dataset, root, **options))


def find(dataset, **options):
    """Returns the manifest, without reading the examples."""
    return layouts.find(Source(dataset, **options))
