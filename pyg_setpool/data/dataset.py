"""What a reader is given, and what every dataset of labelled examples has."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

TASKS = ("classification", "binary", "regression")


@dataclass(frozen=True)
class Source:
    """A dataset and the options of reading it. Each field but `notify` is the flag of its name."""

    dataset: Any  # a name, a path, or a dataset in memory
    root: Path = Path("data")  # where names are found, and caches are kept
    task: str | None = None  # None tells it from the labels, and raises if they are ambiguous
    target: tuple[str, ...] = ()  # the columns or attributes that hold the labels
    splits: Path | None = None
    groups: Any = None
    notify: Callable[[str], None] = print  # takes each line that the user should see

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    def locate(self) -> Path | None:
        """The file or folder that `dataset` names, as a path or under `root`."""
        if not isinstance(self.dataset, str | os.PathLike) or not os.fspath(self.dataset):
            return None
        path, root = Path(os.path.expanduser(self.dataset)), self.root
        places = path, root / path, root / f"{path}.zip", root / f"{path}.npz"
        return next((place for place in places if os.path.exists(place)), None)


class Split(NamedTuple):
    """Three disjoint int64 arrays of examples, counted from 0."""

    train: np.ndarray
    validation: np.ndarray  # may be empty
    test: np.ndarray

    def parts(self) -> dict[str, np.ndarray]:
        return self._asdict()


@dataclass(frozen=True, eq=False, kw_only=True)
class Labelled:
    """S examples. `task` says what `y` holds:

    - "classification": int64 [S], places in `classes`.
    - "binary": float32 [S, tasks], 0 or 1, and NaN for a missing label. `classes` is empty.
    - "regression": float32 [S, tasks], all finite. `classes` is empty.
    """

    name: str
    y: np.ndarray
    classes: tuple[str, ...]
    task: str = "classification"
    names: tuple[str, ...] = ()  # [S]: file stems or numbers; left out, "0", "1" and so on
    split: Split | None = None  # the dataset's own
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # for `read_groups`
    targets: tuple[str, ...] = ()  # what the user calls the columns of `y`, if each has a name

    def __post_init__(self) -> None:
        if not self.names:
            object.__setattr__(self, "names", tuple(map(str, range(len(self)))))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def num_outputs(self) -> int:
        """The width of a model's output: the number of classes, or of tasks."""
        return len(self.classes) if self.task == "classification" else self.y.shape[1]

    def digest(self) -> str:
        """A hash of the content. Stored folds are found by it, so it may never change."""
        raise NotImplementedError
