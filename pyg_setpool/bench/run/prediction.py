"""Apply the models that a run saved to new data."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyg_setpool.bench.errors import BenchError, DivergenceError
from pyg_setpool.bench.kinds import KINDS
from pyg_setpool.bench.kinds.labelled import LabelledFold, LabelledProblem
from pyg_setpool.bench.kinds.trained import TrainedModel
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.results.selection import StoredFold
from pyg_setpool.bench.results.store import Record
from pyg_setpool.bench.results.text import to_csv
from pyg_setpool.bench.run.training import build_model
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.datasets.base import Dataset
from pyg_setpool.data.io.atomic import replacing
from pyg_setpool.data.load import load_unlabelled
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.schema import Schema
from pyg_setpool.data.source import Source
from pyg_setpool.explain import precise_scores
from pyg_setpool.ops.backend import use_backend

Models = list[tuple[LabelledFold, Any]]


@torch.no_grad()
def apply_run(
    folds: list[StoredFold], source: Source, device: str, elements: Path | None
) -> list[dict[str, Any]]:
    """Returns a line for each example, from the mean of the folds' models."""
    if elements and elements.exists() and not _holds_weights(elements):
        raise BenchError(f"{elements} exists, and holds something else. Pass another --elements.")
    data, models = _restore(folds, source, device)
    try:
        outs = [fold.outputs(model, np.arange(len(data)))[0] for fold, model in models]
    except DivergenceError:
        raise BenchError("An output is not finite. Check the scale of the features.") from None
    columns = {"name": list(data.names)} | models[0][0].task.averaged(torch.stack(outs))
    lines = [dict(zip(columns, line, strict=True)) for line in zip(*columns.values(), strict=True)]
    for row in data.unreadable:
        lines[row] = dict.fromkeys(columns) | {"name": data.names[row]}
    if elements:
        _write_elements(elements, data, models)
    return lines


def load_model(folds: list[StoredFold], notify: Callable[[str], None]) -> TrainedModel:
    """Returns the folds' models as one module, in eval mode and on the CPU."""
    kind, grid, schemas = _read_inputs(folds, notify)
    with torch.random.fork_rng(devices=[]), use_backend("torch"):  # as in `build_model`
        model = kind.trained(schemas, grid)
    for network, stored in zip(model.networks, folds, strict=True):
        _load_weights(network, stored, "A class has changed since training. Restore it.")
    return model.eval()


def _restore(folds: list[StoredFold], source: Source, device: str) -> tuple[Dataset, Models]:
    kind, grid, schemas = _read_inputs(folds, source.notify)
    data, models = load_unlabelled(source, schemas[0]), []
    problems = kind.for_dataset(data, source, grid, device)
    everything = Split(np.arange(len(data)), np.arange(0), np.arange(0))
    for stored, schema, problem in zip(folds, schemas, problems, strict=True):
        problem.data = replace(data, schema=schema)  # the folds differ in their statistics
        fold = problem.fold(everything, device)
        with torch.random.fork_rng(devices=[]):
            model = build_model(fold)
        remedy = f"Give {data.name} the features of {schema.dataset}, or restore a changed class."
        _load_weights(model, stored, remedy)
        models.append((fold, model.eval()))
    return data, models


def _read_inputs(
    folds: list[StoredFold], notify: Callable[[str], None]
) -> tuple[type[LabelledProblem], list[Settings], list[Schema]]:
    """Returns the kind of data, and the settings and the schema of each fold."""
    record, store = folds[0]
    kind = KINDS[record["data"]["kind"]]
    if not issubclass(kind, LabelledProblem):
        raise BenchError(f"{store.out} holds a clustering run, which has no labels to predict.")
    if not all(stored.has("inputs") for stored in folds):
        raise BenchError(
            f"The weights in {store.out} were saved without the scaling, categories and class "
            "names of their training data. Repeat the pyg-setpool bench command that made them, "
            "naming that version's defaults as the changelog shows: it adds these, and trains "
            "only streaming PSWE and your own classes again."
        )
    _note_edits(record, notify)
    inputs = [stored.load("inputs") for stored in folds]
    grid = [Settings(**saved["settings"]) for saved in inputs]
    return kind, grid, [Schema.from_dict(saved["schema"]) for saved in inputs]


def _load_weights(model: torch.nn.Module, stored: StoredFold, remedy: str) -> None:
    try:
        model.load_state_dict(stored.load("weights")["weights"])
    except RuntimeError as error:
        raise BenchError(f"The saved weights do not fit the model. {remedy}") from error


def _note_edits(record: Record, notify: Callable[[str], None]) -> None:
    settings = record["settings"]
    for part in ("backbone", "pool"):
        name, stored = parse(settings[part]).name, settings.get(f"{part}_code")
        if stored and stored != plugins.code_hash(name):
            notify(f"Note: {name} or what it imports may have changed since training.")


def _holds_weights(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(13) in (b"", b"name,element,")
    return False


def _write_elements(path: Path, data: Dataset, models: Models) -> None:
    try:
        with replacing(path) as file:
            for lines in _elements(data, models):
                file.write(to_csv(lines).encode())
    except OSError as error:
        raise BenchError(f"Cannot write {path}: {error.strerror}. Check --elements.") from error


def _elements(data: Dataset, models: Models) -> Iterator[list[list[Any]]]:
    """Yields the header, and then the lines of one example at a time."""
    axes = models[0][0].count_axes()
    yield [["name", "element", "weight", *"xyz"[:axes]]]
    for example, name in enumerate(data.names):
        weights: Any = 0
        for fold, model in models:
            x, coords = fold.elements(model, example)
            weights = weights + precise_scores(model.pool, x) / len(models)
        if coords is not None and (coords.ndim != 2 or len(coords) != len(x)):
            shape = list(coords.shape)
            raise BenchError(
                f"{name} has {len(x)} elements, but coords of shape {shape}. Correct them."
            )
        positions = [[]] * len(x) if coords is None else coords.tolist()
        yield [
            [name, n, float(f"{weight:.7g}"), *[*position, *[None] * axes][:axes]]
            for n, (weight, position) in enumerate(zip(weights.tolist(), positions, strict=True))
        ]
