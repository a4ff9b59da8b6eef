"""The folder that `--out` names. docs/reference/command-line.md describes what users read in it.

`order.txt` has each row's name, in the order of their numbers. A fold is stored as
`folds/NAME/seed0-fold3.json`, with these keys:

- `format_version`, `name`, `settings`, `model` and the keys of `data`, as in its row, but without
  tuned candidates.
- `chosen`: the tuned settings, which override `model` and to which `curves` belong.
- `seed`, `fold`, `split_hash`, `sizes`: which fold, counted from 0, and the sizes of its splits.
- `status`, `error`: `finished`, `diverged` or `failed`, and why.
- `curves`: scores by epoch, for `train`, `validation` and `test`.
- `baseline`: the baseline's test score.
- `calibration`: by epoch, confidence minus hits in each bin, then the number of test predictions.
- `study`: the extra measurements of clouds and clustering, from `Fold.study`.
- `parameters`, `seconds`, `device`, `backend`, `threads`, `versions`: the size, and how it ran.

`refit.json` is a saved fold without scores, whose `refit` gives its `epochs`. Beside a fold are:

- `.checkpoint.pt`, while it is unfinished.
- `.weights.pt`, with `--save` or `--refit`: `weights`, `epoch`, `settings` and `model`, with the
  fold's tuned values. The epoch is the chosen one, or the last under the `paper` protocol.
- `.inputs.pt`, with the weights: the scaling, categories and class names.
"""

import io
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import torch

from pyg_setpool.bench.errors import BenchError, StoreError, is_disk_full
from pyg_setpool.bench.results.text import digest, file_name, to_csv, to_json
from pyg_setpool.data.io.atomic import replacing
from pyg_setpool.migrations import runs as migrations

Record = dict[str, Any]  # one fold
Row = dict[str, Any]  # the summary of the folds of one dataset, backbone and pool

DEFAULT_REFERENCE = "mean"  # the pool that differences are taken from
_ROW_KEYS = ("data", "settings", "model")
_KEYS = {*_ROW_KEYS, "name", "seed", "fold", "split_hash", "sizes", "status", "curves"}


def row_hash(record: Record) -> str:
    """Returns a hash that is shared by the folds with equal data, settings and model."""
    return digest([record[key] for key in _ROW_KEYS])


def new_row_name(record: Record) -> str:
    data, settings = record["data"], record["settings"]
    names = data["dataset"], settings["backbone"], settings["pool"], settings["protocol"]
    return f"{file_name(*names)}-{row_hash(record)}"


def fold_name(record: Record) -> str:
    if "refit" in record:
        return f"{record['name']}/refit"
    return f"{record['name']}/seed{record['seed']}-fold{record['fold']}"


def seeds_name(row: Row) -> str:
    return file_name("seed" + "_".join(map(str, row["seeds"])))


def default_order(record: Record) -> list[object]:
    """A sort key for rows that puts mean pooling first, and `slices=16` before `slices=128`."""
    settings = record["settings"]
    pool = [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", settings["pool"])]
    others = str([value for key, value in settings.items() if not key.startswith("pool")])
    return [record["data"]["dataset"], others, settings["pool"] != DEFAULT_REFERENCE, pool]


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns an `OSError` into a `StoreError` with its cause and remedy."""
    try:
        yield
    except OSError as error:
        remedy = "The disk is full: free some space" if is_disk_full(error) else "Fix that"
        raise StoreError(
            f"Cannot write to {path}: {error.strerror or error}. {remedy} and repeat the command, "
            "which keeps what is finished, or pass another folder as --out."
        ) from error


def write_file(path: Path, content: bytes | str) -> None:
    with writing(path), replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


class Store:
    """The files of a run. Methods find those of a fold from its record, finished or not."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.is_json = out.suffix.lower() == ".json"
        self.folder = out.with_suffix(".runs") if self.is_json else out

    def check_writable(self) -> None:
        """Creates the folder, and raises now if results could not be stored after training."""
        suffix = self.out.suffix.lower()
        if suffix in (".csv", ".tsv", ".txt", ".md", ".jsonl") and not self.out.exists():
            raise BenchError(
                f"Results are JSON, not {suffix}. Pass a folder or .json as --out, "
                "and make tables from it with pyg-setpool report."
            )
        with writing(self.out):
            if self.is_json and self.out.is_dir():
                raise IsADirectoryError(0, "it is a folder")
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The operating system releases the lock if the process dies."""
        lock = filelock.FileLock(self.folder / ".lock", timeout=0)
        with writing(self.folder):
            try:
                lock.acquire()
            except filelock.Timeout as error:
                raise BenchError(
                    f"Another run is writing to {self.out}. Wait for it, or pass another --out."
                ) from error
        try:
            yield
        finally:
            lock.release()

    def find_rows(self, rows: list[Record]) -> dict[str, str]:
        """Returns the folder names of those planned `rows` that were begun here, by `row_hash`.

        A row may continue one that wrote the same model differently, such as `pswe` in a release
        whose defaults it now has to name.
        """
        stored = self._one_record_per_row()
        exact = {row_hash(record): record["name"] for record in stored}
        names = {key: exact[key] for key in map(row_hash, rows) if key in exact}
        for row in rows:
            candidates = [record["name"] for record in stored if _is_same_model(record, row)]
            for name in (*candidates, *migrations.earlier_names(row)):
                if name not in names.values() and os.path.isdir(self.folder / "folds" / name):
                    names.setdefault(row_hash(row), name)
        return names

    def row_numbers(self, new: Iterable[str] = ()) -> dict[str, int]:
        """Returns the number of each row by its name. `new` rows get the next numbers."""
        listed = []
        with suppress(OSError):
            listed = (self.folder / "order.txt").read_text("utf-8", "replace").split()
        stored = [r["name"] for r in sorted(self._one_record_per_row(), key=default_order)]
        return {name: n for n, name in enumerate(dict.fromkeys([*listed, *stored, *new]), 1)}

    def add_row_numbers(self, new: Iterable[str]) -> dict[str, int]:
        """Stores and returns `row_numbers(new)`, so that a row keeps its number for good."""
        numbers = self.row_numbers(new)
        write_file(self.folder / "order.txt", "".join(f"{name}\n" for name in numbers))
        return numbers

    def finished(self, planned: Record, with_weights: bool) -> Record | None:
        """Returns the stored fold, or None if it has to be trained (again)."""
        try:
            record = _read_record(self._path(planned, ".json"))
        except (OSError, _DamagedError):
            return None
        same = _is_same_model(record, planned) and record["split_hash"] == planned["split_hash"]
        if not same or record["status"] == "failed":
            return None
        saved = all(self._path(planned, end).exists() for end in (".weights.pt", ".csv"))
        if with_weights and record["status"] == "finished" and not saved:
            return None
        return record | planned  # with the backbone and the pool as they are written now

    def add(self, record: Record) -> None:
        path = self._path(record, ".json")
        write_file(path, to_json(record) + "\n")
        with writing(path):
            if record["status"] != "failed":  # the next run resumes a failed fold
                self._path(record, ".checkpoint.pt").unlink(missing_ok=True)
            for partial in path.parent.glob(f".{path.stem}.*.partial"):  # left by a killed run
                partial.unlink(missing_ok=True)

    def remove(self, record: Record) -> None:
        """Deletes the stored record, so that the fold counts as unfinished."""
        with writing(path := self._path(record, ".json")):
            path.unlink(missing_ok=True)

    def add_rows(self, rows: list[Row]) -> None:
        if self.is_json:
            write_file(self.out, to_json(rows) + "\n")
            return
        for row in rows:
            write_file(self.folder / f"{row['name']}-{seeds_name(row)}.json", to_json(row) + "\n")

    def save_checkpoint(self, record: Record, state: dict[str, Any]) -> None:
        self._write_tensors(record, ".checkpoint.pt", state)

    def load_checkpoint(self, record: Record) -> dict[str, Any] | None:
        try:
            state = _read_tensors(self._path(record, ".checkpoint.pt"))
            usable = state["format_version"] <= migrations.FORMAT_VERSION
            usable &= state["split_hash"] == record["split_hash"]
        except Exception:  # absent or damaged: training from the start gives the same scores
            return None
        return migrations.upgrade_checkpoint(state) if usable else None

    def save(self, record: Record, best: dict[str, Any], predictions: dict[str, list[Any]]) -> None:
        """Writes the weights and the predictions that `--save` asks for."""
        weights = best["weights"].copy()
        weights.update((k, v.cpu()) for k, v in best["weights"].items() if torch.is_tensor(v))
        content = best | {"weights": weights, "settings": record["settings"]}
        self._write_tensors(record, ".weights.pt", content)
        lines = [list(predictions), *zip(*predictions.values(), strict=True)]
        write_file(self._path(record, ".csv"), to_csv(lines))

    def save_inputs(self, record: Record, inputs: dict[str, Any]) -> None:
        self._write_tensors(record, ".inputs.pt", inputs)

    def has(self, record: Record, file: str) -> bool:
        """Returns whether the fold's "weights" or "inputs" were saved."""
        return self._path(record, f".{file}.pt").exists()

    def load(self, record: Record, file: str) -> dict[str, Any]:
        """Returns the fold's "weights" or "inputs", in the current format."""
        path = self._path(record, f".{file}.pt")
        try:
            content = _read_tensors(path)
        except Exception as error:  # damage raises many different classes
            raise StoreError(
                f"Cannot read {path}. Delete it, and repeat the bench command to replace it."
            ) from error
        _check_version(path, content["format_version"])
        return migrations.upgrade_inputs(content, record) if file == "inputs" else content

    def tensorboard_folder(self, name: str) -> Path:
        return self.folder / "tensorboard" / name

    def records(self) -> list[Record]:
        paths = sorted(self.folder.glob("folds/*/seed*-fold*.json"))
        try:
            return [_read_record(path) for path in paths]
        except OSError as error:
            raise StoreError(f"Cannot read {error.filename}: {error.strerror}.") from error

    def refit(self, name: str) -> Record | None:
        """Returns the record of the model that `--refit` trained for the row `name`, if any."""
        path = self._path({"name": name, "refit": {}}, ".json")
        return _read_record(path) if path.exists() else None

    def with_nested(self) -> list["Store"]:
        """Returns every run in this folder or below it."""
        return [Store(folds.parent) for folds in sorted(self.folder.glob("**/folds"))]

    def _one_record_per_row(self) -> list[Record]:
        records = []
        for folder in sorted(self.folder.glob("folds/*")):
            for path in sorted(folder.glob("seed*-fold*.json")):
                with suppress(OSError, StoreError):
                    records.append(_read_record(path))
                    break
        return records

    def _path(self, record: Record, ending: str) -> Path:
        return self.folder / "folds" / f"{fold_name(record)}{ending}"

    def _write_tensors(self, record: Record, ending: str, content: dict[str, Any]) -> None:
        header = {"format_version": migrations.FORMAT_VERSION, "split_hash": record["split_hash"]}
        buffer = io.BytesIO()  # on a file, torch.save reports a full disk as an obscure error
        torch.save(header | content, buffer)
        write_file(self._path(record, ending), buffer.getvalue())


class _DamagedError(StoreError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. Delete it, or repeat the run to replace it.")


def _is_same_model(a: Record, b: Record) -> bool:
    """Returns whether two folds train the same model, however backbone and pool were written."""
    ignored = {"backbone": None, "pool": None}
    same_settings = a["settings"] | ignored == b["settings"] | ignored
    return same_settings and a["data"] == b["data"] and a["model"] == b["model"]


def _check_version(path: Path, version: int) -> None:
    if version > migrations.FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, and this version reads up to "
            f"{migrations.FORMAT_VERSION}. Upgrade pyg-setpool."
        )


def _read_tensors(path: Path) -> dict[str, Any]:
    """torch writes a zip, but does not check its CRCs when it loads. Copying the members does."""
    with zipfile.ZipFile(path) as stored, zipfile.ZipFile(buffer := io.BytesIO(), "w") as checked:
        for name in stored.namelist():
            checked.writestr(name, stored.read(name))
    buffer.seek(0)
    return torch.load(buffer, map_location="cpu", weights_only=True)


def _read_record(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        _check_version(path, record["format_version"])
        record = migrations.upgrade_record(record)
    except StoreError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise _DamagedError(path) from error
    if not record.keys() >= _KEYS:
        raise _DamagedError(path)
    return record
