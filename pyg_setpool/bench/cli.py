"""The flags of `pyg-setpool`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from torch import OutOfMemoryError
from typer import Option

from pyg_setpool.bench.backbones import BACKBONES
from pyg_setpool.bench.display import Display
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.pools import POOLS
from pyg_setpool.bench.results import to_json
from pyg_setpool.bench.runner import compare
from pyg_setpool.bench.settings import Settings, choose_device
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.features import KINDS

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def commands() -> None:
    """Set pooling for PyTorch Geometric."""


@app.command()
def bench(
    dataset: Annotated[
        str, Option(help="digits, a TU name, or a TU folder or zip. Takes a list.")
    ] = "digits",
    backbone: Annotated[str, Option(help=f"{', '.join(BACKBONES)}. Takes a list.")] = "gcn",
    pool: Annotated[str, Option(help=f"{', '.join(POOLS)}. Takes a list.")] = "mean,fspool,pswe",
    protocol: Annotated[
        str,
        Option(
            help="fair chooses the epoch on a validation split. "
            "paper chooses it on the test folds, which is optimistic."
        ),
    ] = Settings.protocol,
    features: Annotated[
        str | None,
        Option(help=f"{', '.join(KINDS)}.", show_default="the first that the data has"),
    ] = None,
    standardize: Annotated[
        bool | None,
        Option(
            "--standardize/--no-standardize",
            help="Scale attributes by the training graphs' mean and deviation.",
            show_default="on under fair, off under paper",
        ),
    ] = None,
    folds: Annotated[int, Option(help="Stratified folds.")] = Settings.folds,
    epochs: Annotated[int, Option(help="Epochs a fold.")] = Settings.epochs,
    hidden: Annotated[int, Option(help="Width of the layers and the pool.")] = Settings.hidden,
    layers: Annotated[int, Option(help="Backbone layers.")] = Settings.layers,
    batch_size: Annotated[int, Option(help="Graphs a batch.")] = Settings.batch_size,
    lr: Annotated[float, Option(help="Adam's learning rate.")] = Settings.lr,
    seed: Annotated[int, Option(help="Seed of folds, weights and batches.")] = Settings.seed,
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")] = "auto",
    root: Annotated[Path, Option(help="Where TU names are found, or downloaded.")] = Path("data"),
    out: Annotated[
        Path | None, Option(help="A folder for one JSON file a row, or a .json file for all.")
    ] = None,
    json: Annotated[
        bool, Option("--json", help="Print the rows as JSON, and all else to standard error.")
    ] = False,
) -> None:
    """Compare pools on graph classification by cross-validation. Lists are comma-separated."""
    try:
        shared = Settings(
            protocol=protocol,
            features=features,
            standardize=standardize,
            hidden=hidden,
            layers=layers,
            epochs=epochs,
            batch_size=batch_size,
            lr=lr,
            folds=folds,
            seed=seed,
            device=choose_device(device),
        )
        grid = [
            replace(shared, backbone=backbone_name, pool=pool_name)
            for backbone_name in _names("backbone", backbone.lower())
            for pool_name in _names("pool", pool.lower())
        ]
        # A path may have commas of its own.
        sources = [dataset] if os.path.exists(dataset) else _names("dataset", dataset)
        rows = compare(sources, grid, _expand(root), out and _expand(out), Display(stderr=json))
    except (BenchError, DataError) as error:
        _fail(str(error))
    except (MemoryError, RuntimeError) as error:
        if not (
            isinstance(error, MemoryError | OutOfMemoryError) or "allocate memory" in str(error)
        ):
            raise
        _fail("Out of memory. Lower --hidden or --batch-size.")
    if json:
        typer.echo(to_json(rows))
    if any(row["mean"] is None for row in rows):
        _fail("Training diverged: a loss was not finite. Lower --lr, or use --standardize.")


def main() -> None:
    app(prog_name="pyg-setpool")


def _names(flag: str, text: str) -> list[str]:
    names = list(dict.fromkeys(name for part in text.split(",") if (name := part.strip())))
    if not names:
        raise BenchError(f"--{flag} is empty. Give it a name, or several separated by commas.")
    return names


def _expand(path: Path) -> Path:
    """Shells leave the tilde of `--out=~/results` alone."""
    return Path(os.path.expanduser(path))


def _fail(message: str) -> NoReturn:
    Display(stderr=True).say(f"Error: {message}", style="red")
    raise typer.Exit(1)
