"""The folder that `--out` names. docs/reference/runs.md describes its files."""

import io
import json
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import torch

from pyg_setpool.bench.errors import BenchError, StoreError
from pyg_setpool.bench.results import migrations
from pyg_setpool.bench.results.text import digest, file_name, to_csv, to_json
from pyg_setpool.data.io.atomic import replacing

FORMAT_VERSION = 2

Record = dict[str, Any]  # one fold
Row = dict[str, Any]  # the folds of one dataset, backbone and pool, summed up

_KEYS = {"data", "settings", "model", "seed", "fold", "split_hash", "sizes", "status", "curves"}


def row_name(record: Record) -> str:
    """Shared by exactly the folds that have equal data, settings and model."""
    if "name" in record:  # a row that an earlier release began keeps its folder
        return record["name"]
    data, settings = record["data"], record["settings"]
    names = data["dataset"], settings["backbone"], settings["pool"], settings["protocol"]
    return f"{file_name(*names)}-{digest([data, settings, record['model']])}"


def _row_key(record: Record) -> list[Any]:
    """What identifies a row, however its backbone and pool were spelled."""
    settings = record["settings"] | {"backbone": None, "pool": None}
    return [record["data"], settings, record["model"]]


def fold_name(record: Record) -> str:
    return f"{row_name(record)}/seed{record['seed']}-fold{record['fold']}"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write to {path}: {error.strerror or error}. Mend that and repeat the command, "
            "which goes on where it stopped, or pass another folder as --out."
        ) from error


def write_file(path: Path, content: bytes | str) -> None:
    with writing(path), replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


class Store:
    """Methods find a fold's files from its record, which need not be finished."""

    def __init__(self, out: Path) -> None:
        self.out, self.single = out, out.suffix.lower() == ".json"
        self.folder = out.with_suffix(".runs") if self.single else out

    def check_writable(self) -> None:
        """So that no training is wasted."""
        suffix = self.out.suffix.lower()
        if suffix in (".csv", ".tsv", ".txt", ".md", ".jsonl") and not self.out.exists():
            raise BenchError(
                f"Results are JSON, not {suffix}. Pass a folder or .json as --out, "
                "and make tables from it with pyg-setpool report."
            )
        with writing(self.out):
            if self.single and self.out.is_dir():
                raise IsADirectoryError(0, "it is a folder")
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system holds the lock, so it ends with the process, however that ends."""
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

    def older_name(self, planned: Record) -> str | None:
        """The name under which an earlier release stored this very model here, if it did."""
        if (name := migrations.format_1_name(planned)) is None:
            return None
        if os.path.isdir(self.folder / "folds" / name):  # which may hold only a checkpoint so far
            return name
        for folder in sorted(self.folder.glob("folds/*")):  # a default may have been spelled out
            with suppress(OSError, StoreError, StopIteration):
                record = _read_record(next(folder.glob("seed*-fold*.json")))
                if record.get("name") == folder.name and _row_key(record) == _row_key(planned):
                    return folder.name
        return None

    def finished(self, planned: Record, with_weights: bool) -> Record | None:
        """The stored fold, unless it has to be trained (again)."""
        try:
            record = _read_record(self._path(planned, ".json"))
        except (OSError, _DamagedError):
            return None
        if "name" in planned:  # an earlier release spelled the same model differently
            record["settings"] |= {key: planned["settings"][key] for key in ("backbone", "pool")}
        if record["status"] == "failed" or any(record.get(k) != planned[k] for k in planned):
            return None
        saved = all(self._path(planned, end).exists() for end in (".weights.pt", ".csv"))
        return None if with_weights and record["status"] == "finished" and not saved else record

    def add(self, record: Record) -> None:
        path = self._path(record, ".json")
        write_file(path, to_json(record) + "\n")
        with writing(path):
            if record["status"] != "failed":  # which the next run tries to go on with
                self._path(record, ".checkpoint.pt").unlink(missing_ok=True)
            for partial in path.parent.glob(f".{path.stem}.*.partial"):  # left by a kill
                partial.unlink(missing_ok=True)

    def add_rows(self, rows: list[Row]) -> None:
        if self.single:
            write_file(self.out, to_json(rows) + "\n")
            return
        for row in rows:
            name = f"{row['name']}-{file_name('seed' + '_'.join(map(str, row['seeds'])))}"
            write_file(self.folder / f"{name}.json", to_json(row) + "\n")

    def checkpoint(self, record: Record, state: dict[str, Any]) -> None:
        self._write_tensors(record, ".checkpoint.pt", state)

    def last_checkpoint(self, record: Record) -> dict[str, Any] | None:
        try:
            state = _read_tensors(self._path(record, ".checkpoint.pt"))
            fits = state["format_version"] <= FORMAT_VERSION
            fits &= state["split_hash"] == record["split_hash"]
        except Exception:  # absent or damaged: training from the start gives the same scores
            return None
        return state if fits else None

    def save(self, record: Record, kept: dict[str, Any], predictions: dict[str, list[Any]]) -> None:
        weights = kept["weights"].copy()
        weights.update((k, v.cpu()) for k, v in kept["weights"].items() if torch.is_tensor(v))
        content = kept | {"weights": weights, "settings": record["settings"]}
        self._write_tensors(record, ".weights.pt", content)
        lines = [list(predictions), *zip(*predictions.values(), strict=True)]
        write_file(self._path(record, ".csv"), to_csv(lines))

    def save_inputs(self, record: Record, inputs: dict[str, Any]) -> None:
        self._write_tensors(record, ".inputs.pt", inputs)

    def has(self, record: Record, part: str) -> bool:
        """Whether its "weights" or its "inputs" were saved."""
        return self._path(record, f".{part}.pt").exists()

    def load(self, record: Record, part: str) -> dict[str, Any]:
        try:
            content = _read_tensors(path := self._path(record, f".{part}.pt"))
        except Exception as error:  # damage shows as many classes
            raise StoreError(
                f"Cannot read {path}. Delete it, and repeat the bench command to replace it."
            ) from error
        return migrations.upgrade_inputs(content, record) if part == "inputs" else content

    def board(self, record: Record) -> Path:
        return self.folder / "tensorboard" / fold_name(record)

    def records(self) -> list[Record]:
        """Of this folder, and of any result folders inside it."""
        paths = sorted(self.folder.glob("**/folds/*/seed*-fold*.json"))
        try:
            return [_read_record(path) for path in paths]
        except OSError as error:
            raise StoreError(f"Cannot read {error.filename}: {error.strerror}.") from error

    def _path(self, record: Record, ending: str) -> Path:
        return self.folder / "folds" / f"{fold_name(record)}{ending}"

    def _write_tensors(self, record: Record, ending: str, content: dict[str, Any]) -> None:
        stamp = {"format_version": FORMAT_VERSION, "split_hash": record["split_hash"]}
        buffer = io.BytesIO()  # torch's own writer hides the cause of a failed write
        torch.save(stamp | content, buffer)
        write_file(self._path(record, ending), buffer.getvalue())


class _DamagedError(StoreError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. Delete it, or repeat the run to replace it.")


def _read_tensors(path: Path) -> dict[str, Any]:
    """torch writes a zip, but does not check its CRCs. Copying its members does."""
    with zipfile.ZipFile(path) as stored, zipfile.ZipFile(buffer := io.BytesIO(), "w") as checked:
        for name in stored.namelist():
            checked.writestr(name, stored.read(name))
    buffer.seek(0)
    return torch.load(buffer, map_location="cpu", weights_only=True)


def _read_record(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise _DamagedError(path) from error
    if newer:
        raise StoreError(
            f"{path} has format {record['format_version']}, and this version reads up to "
            f"{FORMAT_VERSION}. Upgrade pyg-setpool."
        )
    try:
        record = migrations.upgrade_record(record)
    except (ValueError, KeyError, TypeError) as error:
        raise _DamagedError(path) from error
    if not record.keys() >= _KEYS:
        raise _DamagedError(path)
    return record
