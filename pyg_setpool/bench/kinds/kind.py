"""What the command line asks of a kind of data. `kinds.py` lists them."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyg_setpool.bench.cli.options import Options
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.results.store import Record, Row
from pyg_setpool.bench.results.tables import Table
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.graphs.read import holds_graphs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Folds = dict[str, list[Record]]  # by the names of their rows


class Kind:
    name: str  # "kind" among its problems' facts
    backbones: tuple[str, ...]  # the first is the default
    uses: tuple[str, ...]  # the options that it takes, of those that not every kind does

    def claims(self, source: Any, options: Options) -> bool:
        """Whether this value of `--dataset` is its own."""
        raise NotImplementedError

    def problems(
        self, source: Any, options: Options, grid: list[Settings], say: Callable[[str], None]
    ) -> list[Problem]:
        """One for each entry of `grid`. It raises for a `--task` that it does not have."""
        raise NotImplementedError

    def tables(self, title: str, rows: list[Row], folds: Folds) -> Iterable[Table]:
        """More tables, of complete rows that share data, split and protocol."""
        return ()

    def figures(self, title: str, rows: list[Row], folds: Folds) -> Iterable[tuple[str, "Figure"]]:
        """More pictures of such rows, each with a name of its own. Import matplotlib here."""
        return ()


def locate(source: Any, root: Path) -> Path | None:
    """The file or folder that `source` names, as a path or under `root`.

    None if it holds graphs, which a stray picture or mesh must not turn into another kind.
    """
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        return None
    path = Path(os.path.expanduser(source))
    places = path, root / path, root / f"{path}.zip", root / f"{path}.npz"
    found = next((place for place in places if os.path.exists(place)), None)
    return None if found is None or holds_graphs(found) else found
