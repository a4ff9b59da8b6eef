"""The commands and their flags. Each command imports `pyg_setpool` only when it runs.

So the help repeats the package's names and defaults. A test checks that they agree.
"""

import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option

INTERRUPTED = "Interrupted. If the run has an --out, the same command goes on from here."
_EXAMPLE = """Example:

pyg-setpool bench --dataset PROTEINS --pool mean,max,pswe --out results

pyg-setpool report results"""

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _panel(title: str) -> Any:
    return lambda text, *names, **more: Option(*names, help=text, rich_help_panel=title, **more)


_grid, _data, _training, _run = map(_panel, ("Grid", "Data", "Training", "Run"))
_sets = _panel("Bags, point clouds, images and clustering")
_AGAINST = "The pool that differences are taken from."
_BACKBONES = (
    "For graphs: gcn, gat, gin, mlp, isab. For bags: mlp. For clouds: mlp, isab, gcn, gat, gin. "
    "For images: patches, resnet18, resnet50. For clustering: mlp, resnet50, resnet18."
)
_POOLS = (
    "learned_quantile, fspool, pswe, streaming_pswe, fsw, gated_attention, pma, sse, umbc, diffem, "
    "mean, sum, max, multi, softmax, attentional, set2set, sort, set_transformer, gmt, deepsets"
)


def _by_kind(text: str, other_default: object) -> Any:
    return _training(f"{text} For images and clustering, the default is {other_default}.")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        loaded = getattr(sys.modules.get("pyg_setpool"), "__version__", None)  # by python -m
        typer.echo(f"pyg-setpool {loaded or version('pyg-setpool')}")
        raise typer.Exit


@app.callback(epilog=_EXAMPLE)
def commands(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Set pooling for PyTorch Geometric."""


@app.command(epilog=_EXAMPLE)
def bench(
    context: typer.Context,
    config: Annotated[
        Path | None, _grid("A TOML file with these flags as keys. Flags override it.")
    ] = None,
    dataset: Annotated[
        str, _grid("digits, mixtures, a TU or ogbg-mol* name, a folder, zip or file. Takes a list.")
    ] = "digits",
    backbone: Annotated[
        str | None, _grid(f"{_BACKBONES} Or module:Class. Takes a list.", show_default="the first")
    ] = None,
    pool: Annotated[
        str,
        _grid(
            f"{_POOLS} or module:Class. Takes a list, and options: "
            "'mean,pswe(slices=16|64,ref_points=8)'."
        ),
    ] = "mean,max,learned_quantile,fspool,pswe",
    seed: Annotated[str, _grid("Seed of folds, weights and batches. Takes a list.")] = "0",
    root: Annotated[Path, _data("Where named datasets are found, or downloaded.")] = Path("data"),
    kind: Annotated[
        str | None,
        _data("clustering, graphs, bags, clouds, images.", show_default="detected from the files"),
    ] = None,
    include: Annotated[
        str | None, _data("Read only these folders or files. Takes a list, and * as a wildcard.")
    ] = None,
    task: Annotated[
        str | None,
        _data(
            "classification, binary, regression, clustering.",
            show_default="detected from the labels",
        ),
    ] = None,
    target: Annotated[str | None, _data("The labels' column. Takes a list.")] = None,
    features: Annotated[
        str | None,
        _data(
            "attributes, labels, both, degree, atoms.", show_default="detected; all of a TU set's"
        ),
    ] = None,
    attributes: Annotated[
        str | None, _data("The attributes or columns that are features. Takes a list.")
    ] = None,
    edge_features: Annotated[
        bool, _data("Let gin and gat use the edges' features.", "--edge-features")
    ] = False,
    standardize: Annotated[
        bool | None,
        _data(
            "Scale attributes by the training data's mean and standard deviation.",
            "--standardize/--no-standardize",
            show_default="on, but off for graphs under paper",
        ),
    ] = None,
    folds: Annotated[int, _data("Folds, unless the data or --splits brings its own.")] = 10,
    splits: Annotated[
        Path | None, _data("Folds in the JSON of Errica et al., or a folder of NAME_splits.json.")
    ] = None,
    groups: Annotated[
        str | None, _data("A column or file of groups, such as patients, each kept in one fold.")
    ] = None,
    protocol: Annotated[
        str,
        _training(
            "fair chooses the epoch on a validation split. "
            "paper chooses it on the test folds, which is optimistic."
        ),
    ] = "fair",
    epochs: Annotated[int, _by_kind("Epochs per fold.", 20)] = 30,
    hidden: Annotated[int, _by_kind("Width of the layers and the pool.", 256)] = 64,
    layers: Annotated[int, _training("Backbone layers.")] = 3,
    batch_size: Annotated[int, _training("Sets per batch.")] = 32,
    lr: Annotated[float, _by_kind("Adam's learning rate.", 0.001)] = 0.005,
    lr_step: Annotated[
        int | None, _training("Halve the learning rate every so many epochs, instead of cosine.")
    ] = None,
    weight_decay: Annotated[float | None, _training("Adam's L2 penalty.")] = None,
    schedule: Annotated[
        str, _by_kind("Learning rate schedule: constant or cosine.", "constant")
    ] = "cosine",
    head: Annotated[
        str, _training("What follows the pool: linear or mlp. For images, the default is linear.")
    ] = "mlp",
    patience: Annotated[
        int | None, _training("Stop after so many epochs without improvement on validation data.")
    ] = None,
    tune: Annotated[
        str | None,
        _training("Choose in each fold, on validation data: 'lr=0.001|0.01,pool.slices=16|64'."),
    ] = None,
    metric: Annotated[
        str | None,
        _training("accuracy, rocauc, ap, nll, rmse or mae.", show_default="the task's own"),
    ] = None,
    against: Annotated[
        str | None, _training(_AGAINST, show_default="mean, or else the first")
    ] = None,
    chunk_size: Annotated[
        int | None, _sets("Bag instances held in memory at once.", show_default="16384")
    ] = None,
    points: Annotated[
        str | None, _sets("Points per cloud or set in training. Takes a list.")
    ] = None,
    test_points: Annotated[str | None, _sets("Other set sizes to test at, as a list.")] = None,
    augment: Annotated[
        str | None,
        _sets("none. For clouds: pswe or umbc. For images: any of crop,flip,vflip,cutout."),
    ] = None,
    corruptions: Annotated[
        str | None,
        _sets("Also test on corrupted clouds: all, a list of names, or ModelNet40-C's folder."),
    ] = None,
    samples: Annotated[
        int | None, _sets("Monte Carlo samples of UMBC's slot dropout.", show_default="10")
    ] = None,
    image_size: Annotated[int | None, _sets("The side of an image, in pixels.")] = None,
    steps: Annotated[int | None, _sets("Batches per epoch, for clustering.")] = None,
    out: Annotated[
        Path | None, _run("A folder, or a .json file, for results. A repeated run resumes from it.")
    ] = None,
    save: Annotated[bool, _run("Keep each fold's weights and predictions.")] = False,
    tensorboard: Annotated[bool, _run("Log curves and hyperparameters.")] = False,
    jobs: Annotated[int, _run("Folds to run in parallel.")] = 1,
    threads: Annotated[
        int | None, _run("Threads per fold.", show_default="torch's, shared among the jobs")
    ] = None,
    device: Annotated[str, _run("auto, cpu, cuda, cuda:1, ...")] = "auto",
    backend: Annotated[
        str | None,
        _run("auto, torch, numba, triton.", show_default="$PYG_SETPOOL_BACKEND, or else auto"),
    ] = None,
    json: Annotated[
        bool, _run("Print the rows as JSON, and all else to standard error.", "--json")
    ] = False,
) -> None:
    """Compare pools by cross-validation. Lists are comma-separated."""
    from pyg_setpool.bench.cli import api
    from pyg_setpool.bench.cli.display import Display
    from pyg_setpool.bench.results.text import to_json
    from pyg_setpool.bench.run.ranks import whereabouts

    given = {
        name: value
        for name, value in context.params.items()
        if name not in ("config", "json")
        and getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"
    }
    with _running():
        try:
            rows = api.run(config, given, Display(stderr=json))
        except KeyboardInterrupt:
            _fail(INTERRUPTED, 130)
    if whereabouts()[0] > 0:  # the first rank speaks for all
        return
    if json:
        typer.echo(to_json(rows))
    if count := sum(len(row["problems"]) for row in rows):
        _fail(f"Error: {count} fold(s) failed or diverged, so their rows have no mean.")


@app.command()
def report(
    results: Annotated[list[Path], Argument(help="The --out of one or more runs.")],
    out: Annotated[
        Path | None, Option(help="The folder to write to.", show_default="RESULTS/report")
    ] = None,
    plots: Annotated[bool, Option(help="Draw learning curves and score against time.")] = True,
    against: Annotated[
        str | None, Option(help=_AGAINST, show_default="mean, or else the first")
    ] = None,
) -> None:
    """Turn stored results into Markdown, CSV and LaTeX tables, and plots."""
    from pyg_setpool.bench.cli.display import Display
    from pyg_setpool.bench.kinds import KINDS
    from pyg_setpool.bench.results import report as reports

    with _running():
        _, tables = reports.write_report(results, out, plots, KINDS, against)
    Display(stderr=False).results(tables, out or reports.default_folder(results[0]))


@app.command()
def predict(
    run: Annotated[Path, Argument(help="The --out of a run with --save.")],
    dataset: Annotated[str, Option(help="New data of the same kind, with or without labels.")],
    row: Annotated[
        str | None, Option("--row", "--pool", help="Which row of the run: its number or its pool.")
    ] = None,
    elements: Annotated[
        Path | None, Option(help="A CSV file for each element's attention weight.")
    ] = None,
    include: Annotated[str | None, Option(help="Read only these folders or files.")] = None,
    root: Annotated[Path, Option(help="Where named datasets are found.")] = Path("data"),
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")] = "auto",
) -> None:
    """Apply a run's saved models to new data, and print their mean prediction as CSV."""
    from pyg_setpool.bench.cli import api
    from pyg_setpool.bench.results.text import to_csv

    with _running():
        lines = api.predict(
            run, dataset, row=row, elements=elements, include=include, root=root, device=device
        )
    typer.echo(to_csv([list(lines[0]), *(line.values() for line in lines)]).encode(), nl=False)


@app.command()
def info() -> None:
    """Print versions, devices, threads, and which backends are used and why."""
    from pyg_setpool.bench.cli.info import describe_machine

    with _running():
        typer.echo(describe_machine())


@contextmanager
def _running() -> Iterator[None]:
    """Follows a command's imports, and turns its errors into one message."""
    from pyg_setpool.bench.errors import BenchError, describe
    from pyg_setpool.data.errors import DataError

    # The collector need not walk torch's modules again: that costs forked workers their shared
    # pages, and two seconds at exit.
    gc.freeze()
    try:
        yield
    except (BenchError, DataError) as error:
        _fail(f"Error: {error}", details=getattr(error, "details", ()))
    except MemoryError as error:
        _fail(f"Error: {describe(error)}")


def _fail(message: str, status: int = 1, details: Iterable[str] = ()) -> NoReturn:
    from pyg_setpool.bench.cli.display import Display

    first = message.removesuffix("".join(f"\n{line}" for line in details))
    for line in (first, *details):
        Display(stderr=True).say(line, style="red")
    raise typer.Exit(status)
