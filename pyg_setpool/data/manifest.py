"""The table behind every dataset, with one row per example."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyg_setpool.data.errors import DataError, quote_all

EXAMPLE = """path,label,split,group
scans/a1.ply,healthy,train,patient1
scans/b7.ply,ill,test,patient2"""

_USER = "column:"  # keeps a user's column called "source" apart from ours


class Split(NamedTuple):
    """Three disjoint int64 arrays of examples, counted from 0."""

    train: np.ndarray
    validation: np.ndarray  # may be empty
    test: np.ndarray

    def parts(self) -> dict[str, np.ndarray]:
        return self._asdict()


@dataclass(eq=False)
class Manifest:
    """What a layout makes of a folder, a file or Python objects.

    The `table` has these columns, of which a layout must give the first two:

    - `name`: what the example is called.
    - `source`: its `File`, an object in memory, or its row in `raw`. None if it is unreadable.
    - `location`: where its labels are written, for messages.
    - `label`, or `label0`, `label1` and so on: labels that are not in a column of the user's.
    - `split`: train, val or test. `fold`: the fold in which it is tested.
    - `group`: what it shares with the examples that must stay in one fold with it.
    - The user's own columns, which `columns` returns.
    """

    name: str
    kind: str  # graphs, bags, clouds or images
    table: pd.DataFrame
    raw: Any = None  # all examples, for a format that stores them together
    task: str | None = None  # if the format states it
    targets: tuple[str, ...] = ()  # the user's columns that hold the labels
    decimal_comma: bool = False  # whether 1,096 is near one in the user's columns
    skip_unlabelled: bool = False  # whether examples without a label are left out, or an error
    published_split: Split | None = None  # instead of `split`, where the order matters
    split_column: str | None = None  # the user's column behind `split` or `fold`
    named: bool = False  # whether the user named objects in memory

    def __len__(self) -> int:
        return len(self.table)

    @property
    def names(self) -> list[str]:
        return self.table["name"].tolist()

    @property
    def columns(self) -> pd.DataFrame:
        """The user's own columns, under their own names."""
        keys = [key for key in self.table if key.startswith(_USER)]
        return self.table[keys].set_axis([key.removeprefix(_USER) for key in keys], axis=1)

    def add_columns(self, columns: pd.DataFrame) -> None:
        """Adds or replaces columns of the user's, whose rows are in the order of the examples."""
        added = columns.add_prefix(_USER).set_axis(self.table.index)
        self.table = self.table.drop(columns=list(added), errors="ignore").join(added)

    def keep(self, rows: Any) -> None:
        """Keeps the examples at these positions, or where this mask is true."""
        self.table = self.table.iloc[np.asarray(rows)].reset_index(drop=True)

    def error(self, row: int, message: str) -> DataError:
        example = self.table.iloc[int(row)]
        location = example.get("location", f"{self.name}, example {example['name']}")
        return DataError(f"{location}: {message}")


def make_table(names: Iterable[Any], sources: Iterable[Any], **columns: Any) -> pd.DataFrame:
    """Returns a manifest's table. Columns that are None are left out."""
    values = [str(name) for name in names]
    objects = np.fromiter(sources, object, len(values))  # keeps pandas from unpacking them
    given = {key: one for key, one in columns.items() if one is not None}
    return pd.DataFrame({"name": pd.Series(values, dtype=object), "source": objects, **given})


def snake_case(name: str) -> str:
    """Returns `SegTrain` and `seg-train` as `seg_train`."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """Returns the name that equals `wanted`, or else the one that differs only in case."""
    similar = [name for name in names if name.casefold() == wanted.casefold()]
    return wanted if wanted in names else similar[0] if len(similar) == 1 else None


def select_names(names: Sequence[str], wanted: Sequence[str], dataset: str, flag: str) -> list[str]:
    """Returns the names that a flag asks for, by name in any case or by patterns such as `NR-*`."""
    if name := find_name(", ".join(wanted), names) or find_name(",".join(wanted), names):
        return [name]  # one name that contains a comma
    found = {
        word: [name] if (name := find_name(word, names)) else fnmatch.filter(names, word)
        for word in wanted
    }
    if unknown := [word for word in found if not found[word]]:
        remedy = f"Choose {flag} from {quote_all(names)}" if names else f"Leave out {flag}"
        raise DataError(f"{dataset} has no {quote_all(unknown)}. {remedy}.")
    return list(dict.fromkeys(name for matches in found.values() for name in matches))
