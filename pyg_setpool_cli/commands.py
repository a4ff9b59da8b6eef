"""The commands. Each imports `pyg_setpool` only when it runs, so that `--help` needs no torch."""

import dataclasses
import gc
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, NoReturn, get_args

import typer
from typer import Argument, Option

from pyg_setpool_cli.flags import AGAINST_HELP, FLAGS, PANELS, PAPER_DEFAULTS

INTERRUPTED = "Interrupted. If the run has an --out, repeat the command to resume it."
_EXAMPLE = """Example:

pyg-setpool bench --dataset PROTEINS --pool mean,max,pswe --out results

pyg-setpool report results"""

warnings.filterwarnings("ignore", "`torch.jit.script` is")  # PyG causes it on import

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(requested: bool) -> None:
    if requested:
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


def _with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces the `**flags` of `command` with one parameter per flag, for Typer to read."""
    *parameters, _ = inspect.signature(command).parameters.values()
    flags = sorted(FLAGS.values(), key=lambda field: PANELS.index(field.metadata["panel"]))
    signature = inspect.Signature([*parameters, *map(_parameter, flags)])
    command.__signature__ = signature  # type: ignore[attr-defined]
    return command


def _parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    panel, help, default = (field.metadata[key] for key in ("panel", "help", "show_default"))
    if field.name in PAPER_DEFAULTS:
        help += f" For images and clustering: {PAPER_DEFAULTS[field.name]}."
    # A switch that is off by default has no --no-NAME form.
    names = [f"--{field.name.replace('_', '-')}"] if field.default is False else []
    option = Option(*names, help=help, show_default=default, rich_help_panel=panel)
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if field.default == () else field.default,
        annotation=Annotated[_argument_type(field.type), option],
    )


def _argument_type(annotation: Any) -> type:
    """Returns the type that Typer parses an argument to. Lists and choices stay text."""
    while annotation not in (bool, int, float, Path) and get_args(annotation):
        annotation = get_args(annotation)[0]
    return annotation if annotation in (bool, int, float, Path) else str


@app.command(epilog=_EXAMPLE)
@_with_flags
def bench(
    context: typer.Context,
    config: Annotated[
        Path | None, Option(help="A TOML file with these flags as keys. Flags override it.")
    ] = None,
    json: Annotated[
        bool, Option("--json", help="Print the rows as JSON, and all else to standard error.")
    ] = False,
    **flags: Any,
) -> None:
    """Compare pools by cross-validation. Lists are comma-separated."""
    given = {
        name: value
        for name, value in flags.items()
        if getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"
    }
    with _running():
        from pyg_setpool.bench.cli import api
        from pyg_setpool.bench.cli.display import Display
        from pyg_setpool.bench.results.rows import describe_problems
        from pyg_setpool.bench.results.text import to_json
        from pyg_setpool.bench.run.ranks import rank_and_world_size

        rows = api.run(config, given, Display(stderr=json))
        if rank_and_world_size()[0] > 0:  # only the first rank prints
            return
        if json:
            typer.echo(to_json(rows))
        if any(row["problems"] for row in rows):
            _fail(f"Error: {describe_problems(rows)}")


@app.command()
def report(
    results: Annotated[list[Path], Argument(help="The --out of one or more runs.")],
    out: Annotated[
        Path | None, Option(help="The folder to write to.", show_default="RESULTS/report")
    ] = None,
    plots: Annotated[bool, Option(help="Draw differences, scores and learning curves.")] = True,
    against: Annotated[
        str | None, Option(help=AGAINST_HELP, show_default="mean, or else the first")
    ] = None,
) -> None:
    """Turn stored results into Markdown, CSV and LaTeX tables, and plots."""
    with _running():
        from pyg_setpool.bench.cli.display import Display
        from pyg_setpool.bench.kinds import KINDS
        from pyg_setpool.bench.results.report import write_report

        written = write_report(results, out, plots, KINDS, against)
        Display(stderr=False).results(written.tables, written.folder, written.row_numbers)


@app.command()
def predict(
    run: Annotated[Path, Argument(help="The --out of a run with --save or --refit.")],
    dataset: Annotated[str, Option(help="New data of the same kind, with or without labels.")],
    row: Annotated[
        str | None,
        Option("--row", "--pool", help="Which row: its number in bench's table, or its pool."),
    ] = None,
    elements: Annotated[
        Path | None, Option(help="A CSV file for each element's share in the pool's output.")
    ] = None,
    include: Annotated[str | None, Option(help="Read only these folders or files.")] = None,
    root: Annotated[Path, Option(help="Where named datasets are found.")] = Path("data"),
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")] = "auto",
) -> None:
    """Apply a run's saved models to new data, and print their mean prediction as CSV."""
    with _running():
        from pyg_setpool.bench.cli import api
        from pyg_setpool.bench.results.text import to_csv

        lines = inspect.unwrap(api.predict)(  # whose errors name flags
            run, dataset, row=row, elements=elements, include=include, root=root, device=device
        )
        typer.echo(to_csv([list(lines[0]), *(line.values() for line in lines)]).encode(), nl=False)


@app.command()
def info() -> None:
    """Print versions, devices, threads, and which backends are used and why."""
    with _running():
        from pyg_setpool.bench.cli.info import describe_machine

        typer.echo(describe_machine())


@contextmanager
def _running() -> Iterator[None]:
    """Imports the package, and turns Ctrl-C and expected errors into one message each."""
    try:
        from pyg_setpool.bench.errors import BenchError, describe
        from pyg_setpool.data.errors import DataError

        gc.freeze()  # collecting torch's modules would take two seconds at exit
        try:
            yield
        except (BenchError, DataError) as error:
            _fail(f"Error: {error}", details=getattr(error, "details", ()))
        except (MemoryError, OSError) as error:
            _drop_unwritable_output()
            _fail(f"Error: {describe(error)}")
    except KeyboardInterrupt:
        typer.echo(INTERRUPTED, err=True)
        raise typer.Exit(130) from None


def _drop_unwritable_output() -> None:
    """Otherwise Python would flush it again at exit, and report the error a second time."""
    with suppress(OSError):
        sys.stdout.flush()
        return
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, details: Iterable[str] = ()) -> NoReturn:
    """Prints `message` and exits. `details` are its last lines; other line breaks are escaped."""
    from pyg_setpool.bench.cli.display import Display

    first = message.removesuffix("".join(f"\n{line}" for line in details))
    for line in (first, *details):
        Display(stderr=True).say(line, style="red")
    raise typer.Exit(1)
