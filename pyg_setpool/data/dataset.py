"""What a reader is given, and what every dataset of labelled examples has."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.data.errors import DataError

TASKS = ("classification", "binary", "regression")


@dataclass(frozen=True)
class Source:
    """A dataset and the options of reading it. All but the last two fields are flags."""

    dataset: Any  # a name, a path, or a dataset in memory
    root: Path = Path("data")  # where names are found, and caches are kept
    task: str | None = None  # None tells it from the labels, and raises if they are ambiguous
    target: tuple[str, ...] = ()  # the columns or attributes that hold the labels
    splits: Path | None = None
    groups: Any = None
    kind: str | None = None  # None tells it from the files
    include: tuple[str, ...] = ()  # patterns of the files to read
    attributes: tuple[str, ...] = ()  # the attributes or columns that are features
    features: str | None = None
    edge_features: bool | None = None
    # For new data, which needs no labels: the `Labelled.schema` of what was trained on.
    like: dict[str, Any] | None = None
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

    def includes(self, file: PurePath) -> bool:
        """Whether a pattern of `include` matches some folders or the name of `file`."""
        return not self.include or any(
            fnmatchcase(f"/{file}/", f"*/{pattern.strip('/')}/*") for pattern in self.include
        )

    def doubt(self, readings: str, example: object = None) -> None:
        """Refuse to choose between two readings of a layout, unless `include` has chosen."""
        if not self.include:
            choose = f" Name what to read, as in --include '{example}'." * bool(example)
            raise DataError(f"{readings}{choose} Or take it all as it stands: --include '*'.")

    def no_labels(self, count: int) -> dict[str, Any]:
        """The fields of `Labelled` for new data, with zeros in the place of labels."""
        assert self.like
        y = np.zeros((count, self.like["outputs"]), np.float32)
        fields = {key: self.like[key] for key in ("task", "classes", "targets")}
        return fields | {"y": y[:, 0].astype(np.int64) if fields["classes"] else y}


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
    - "regression": float32 [S, tasks], and NaN for a missing label. `classes` is empty.
    """

    name: str
    y: np.ndarray
    classes: tuple[str, ...]
    task: str = "classification"
    names: tuple[str, ...] = ()  # [S]: file stems or numbers; left out, "0", "1" and so on
    split: Split | None = None  # the dataset's own
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # for `read_groups`
    targets: tuple[str, ...] = ()  # what the user calls the columns of `y`, if each has a name
    reading: dict[str, Any] = field(default_factory=dict)  # how the reader made features of it
    rejected: tuple[int, ...] = ()  # of new data, those that only keep a place

    def __post_init__(self) -> None:
        if not self.names:
            object.__setattr__(self, "names", tuple(map(str, range(len(self)))))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def num_outputs(self) -> int:
        """The width of a model's output: the number of classes, or of tasks."""
        return len(self.classes) if self.task == "classification" else self.y.shape[1]

    def schema(self) -> dict[str, Any]:
        """What it takes to read new data as this was read, in plain Python values."""
        fields = {key: getattr(self, key) for key in ("name", "task", "classes", "targets")}
        written = self.columns.get(self.targets[0], ()) if self.classes and self.targets else ()
        if {text.lower() for text in written} == {"false", "true"}:  # which are read as 0 and 1
            fields["classes"] = tuple(written[np.argmax(self.y == code)] for code in (0, 1))
        return fields | {"outputs": self.num_outputs, **self.reading}

    def digest(self) -> str:
        """A hash of the content. Stored folds are found by it, so it may never change."""
        raise NotImplementedError
