"""Every option of `pyg-setpool bench`, with its type, default and help.

Each field declared with `flag` is a command-line flag, a TOML key and an argument of `compare`.
pydantic validates the values, and the manual shows the help. This module does not import torch, so
that `--help` is quick.
"""

import dataclasses
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PositiveInt
from pydantic.dataclasses import dataclass

# The defaults for images and clustering, which the study does not cover: those of the papers.
PAPER_DEFAULTS = {"hidden": 256, "epochs": 20, "lr": 1e-3, "head": "linear", "schedule": "constant"}

AGAINST_HELP = "The pool that differences are taken from."
_STRICT = ConfigDict(strict=True, allow_inf_nan=False)


def flag(panel: str, default: Any, help: str, show_default: str | bool = True) -> Any:
    """Returns a dataclass field that `--help` lists under the heading `panel`."""
    metadata = {"panel": panel, "help": help, "show_default": show_default}
    return dataclasses.field(default=default, metadata=metadata)


PANELS = "Grid", "Data", "Training", "Bags, point clouds, images and clustering", "Run"
_grid, _data, _training, _sets, _run = (partial(flag, panel) for panel in PANELS)


def _to_path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("input should be a path")
    return Path(os.path.expanduser(value))  # shells do not expand `--out=~/results`


UserPath = Annotated[Path, BeforeValidator(_to_path)]


@dataclass(frozen=True, config=_STRICT)
class Grid:
    """The lists whose combinations are trained. Each is comma-separated text, or a Python list."""

    dataset: Any = _grid(
        "digits", "digits, mixtures, a TU or ogbg-mol* name, a folder, zip or file. Takes a list."
    )
    backbone: Any = _grid(
        None,
        "A backbone such as gcn, gat, gin, mlp, isab, patches or resnet18, or module:Class. An "
        "unknown name prints the choices for the dataset. Takes a list, and options: "
        "'gcn,gin(dropout=0.5)'.",
        "gcn for graphs, patches for images, resnet50 to cluster images, otherwise mlp",
    )
    pool: Any = _grid(
        "mean,sum,max,learned_quantile,pswe",
        "A name that 'pyg-setpool info' lists, or module:Class. Takes a list, and options: "
        "'mean,pswe(slices=16|64,ref_points=8)'.",
    )
    seed: Any = _grid("0", "Seed of folds, weights and batches. Takes a list.")
    points: Any = _sets(
        None,
        "Points per cloud, or per set to cluster. A list trains one model per size.",
        "1024 or all for clouds, 128 for clustering",
    )


@dataclass(frozen=True, config=_STRICT)
class DataOptions:
    """How a dataset is read. Each field is passed to the `Source` field of the same name."""

    root: UserPath = _data(Path("data"), "Where named datasets are found, or downloaded.")
    kind: str | None = _data(
        None,
        "clustering, graphs, bags, clouds, images. Molecules are graphs.",
        "detected from the files",
    )
    include: tuple[str, ...] = _data(
        (), "Read only these folders or files. Takes a list, and * as a wildcard."
    )
    task: str | None = _data(
        None, "classification, binary, regression, clustering.", "detected from the labels"
    )
    target: tuple[str, ...] = _data((), "The label column. Takes a list.")
    attributes: tuple[str, ...] = _data(
        (), "The attributes or columns that are features. Takes a list."
    )
    splits: UserPath | None = _data(
        None,
        "A column, none, folds in the JSON of Errica et al., or a folder of NAME_splits.json.",
        "a column of splits or folds, or the dataset's own split",
    )
    groups: Any = _data(
        None, "A column or file of groups, each kept in one fold, or none.", "a column of patients"
    )
    group_duplicates: bool | None = _data(
        None, "Keep exact duplicates in one fold.", "on, but off under paper"
    )


@dataclass(frozen=True, config=_STRICT)
class Settings:
    """Everything but the data that determines one row of results. It is stored with each fold.

    None means "detect" or "not used". A kind of data may override defaults in `Problem.defaults`.
    """

    # One combination from `Grid`.
    backbone: str = "gcn"
    pool: str = "pswe"
    points: PositiveInt | None = None

    features: str | None = _data(
        None,
        "attributes, labels, both, degree, atoms. These are the features of a graph's nodes.",
        "detected; all of a TU dataset's",
    )
    edge_features: bool = _data(False, "Let gin and gat use the edge features.")
    standardize: bool | None = _data(
        None,
        "Scale attributes by the training data's mean and standard deviation.",
        "on, but off for graphs under paper",
    )
    folds: PositiveInt = _data(10, "Number of folds, unless the data or --splits defines them.")

    protocol: Literal["fair", "paper"] = _training(
        "fair",
        "fair chooses the epoch on a validation split. "
        "paper chooses it on the test folds, which is optimistic.",
    )
    hidden: PositiveInt = _training(64, "Width of the layers and the pool.")
    layers: PositiveInt = _training(3, "Backbone layers.")
    head: Literal["linear", "mlp"] = _training("mlp", "What follows the pool: linear or mlp.")
    epochs: PositiveInt = _training(30, "Epochs per fold.")
    batch_size: PositiveInt = _training(32, "Sets per batch.")
    lr: Annotated[float, Field(gt=0)] = _training(0.005, "Adam's learning rate.")
    weight_decay: Annotated[float, Field(ge=0)] = _training(0.0, "Adam's L2 penalty.")
    schedule: Literal["constant", "cosine"] = _training(
        "cosine", "Learning rate schedule: constant or cosine."
    )
    lr_step: PositiveInt | None = _training(
        None, "Halve the learning rate every so many epochs, instead of cosine."
    )
    patience: PositiveInt | None = _training(
        None, "Stop after so many epochs without improvement on validation data."
    )
    tune: str | None = _training(
        None, "Choose in each fold, on validation data: 'lr=0.001|0.01,pool.slices=16|64'."
    )
    metric: str | None = _training(None, "accuracy, rocauc, ap, nll, rmse or mae.", "by task")

    chunk_size: PositiveInt | None = _sets(None, "Bag instances held in memory at once.", "16384")
    test_points: str | None = _sets(
        None, "Other sizes to test at, for clouds and clustering. Takes a list."
    )
    augment: str | None = _sets(
        None,
        "none. For clouds: pswe or umbc. For images: any of crop,flip,vflip,cutout.",
        "pswe for clouds, flip,cutout for images, none for frozen networks",
    )
    corruptions: str | None = _sets(
        None, "Also test on corrupted clouds: all, a list of names, or ModelNet40-C's folder."
    )
    samples: PositiveInt | None = _sets(
        None, "Monte Carlo samples of UMBC's slot dropout, for clouds and clustering.", "10"
    )
    image_size: PositiveInt | None = _sets(
        None, "The side of an image, in pixels.", "256 for patches, otherwise 224"
    )
    steps: PositiveInt | None = _sets(None, "Batches per epoch, for clustering.", "100")

    def __post_init__(self) -> None:
        if self.schedule == "cosine" and self.lr_step:
            raise ValueError("--schedule cosine and --lr-step both lower the rate. Drop one.")
        for name in ("patience", "tune"):
            if getattr(self, name) and self.protocol == "paper":
                raise ValueError(f"--{name} needs validation data. Use --protocol fair.")

    def stored(self) -> dict[str, Any]:
        """Returns the settings that are in use, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def test_sizes(self) -> list[int]:
        return [int(size) for size in self.test_points.split(",")] if self.test_points else []


@dataclass(frozen=True, config=_STRICT)
class RunOptions:
    """Where and how the folds run. A stored fold is reused whatever these are."""

    out: UserPath | None = _run(
        None, "A folder, or a .json file, for results. A repeated run resumes from it."
    )
    save: bool = _run(False, "Keep each fold's weights and predictions.")
    refit: bool = _run(False, "Train one more model per row on all the data, for predict.")
    tensorboard: bool = _run(False, "Log curves and hyperparameters.")
    jobs: PositiveInt = _run(1, "Folds to run in parallel.")
    threads: PositiveInt | None = _run(None, "Threads per fold.", "torch's, shared among the jobs")
    device: str = _run("auto", "A torch device, such as cpu or cuda:1. auto prefers CUDA.")
    backend: str | None = _run(
        None, "auto, torch, numba, triton.", "$PYG_SETPOOL_BACKEND, or else auto"
    )
    against: str | None = _training(None, AGAINST_HELP, "mean, or else the first")

    def __post_init__(self) -> None:
        for name in ("save", "refit", "tensorboard"):
            if getattr(self, name) and self.out is None:
                raise ValueError(f"--{name} needs a folder for its files. Pass one as --out.")


FLAGS = {
    field.name: field
    for group in (Grid, DataOptions, Settings, RunOptions)
    for field in dataclasses.fields(group)
    if field.metadata
}
