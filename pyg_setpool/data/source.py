"""A dataset as the user names it, with the options for reading it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Source:
    """Every field but `notify` is a flag of the command. None means that it is detected."""

    dataset: Any  # a name, a path, a dataset in memory, or a `Manifest`
    root: Path = Path("data")  # where names are looked up, and caches are kept
    task: str | None = None
    target: tuple[str, ...] = ()  # the columns or attributes that hold the labels
    labels: Any = None  # of a dataset in memory, one per example
    splits: Path | None = None  # a file of folds, a column, or "none"
    groups: Any = None  # a column, a file, one value per example, or "none"
    group_duplicates: bool | None = None
    kind: str | None = None
    include: tuple[str, ...] = ()  # patterns of the files to read
    attributes: tuple[str, ...] = ()  # the attributes or columns that are features
    features: str | None = None
    edge_features: bool | None = None
    notify: Callable[[str], None] = print  # takes each line that the user should see

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    def names_column(self, name: str) -> bool:
        """Whether `--target`, `--groups` or `--splits` names this column."""
        flags = (*self.target, self.groups, self.splits and self.splits.name)
        return name.casefold() in [flag.casefold() for flag in flags if isinstance(flag, str)]
