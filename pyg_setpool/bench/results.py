"""Store rows of results where `--out` says."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.experiment import Row


def to_json(content: Row | list[Row]) -> str:
    return json.dumps(content, indent=2, allow_nan=False)


class ResultStore:
    """A folder with one file a row, or one `.json` file with the list of this run's rows."""

    def __init__(self, out: Path) -> None:
        """Raises if `out` cannot be written, so that no training is wasted."""
        self.out, self.single = out, out.suffix.lower() == ".json"
        self.folder = out.parent if self.single else out
        self.rows: list[Row] = []
        if out.suffix.lower() in (".csv", ".tsv", ".txt", ".md", ".jsonl") and not os.path.exists(
            out
        ):
            raise BenchError(
                f"Results are JSON, not {out.suffix}. Pass a folder or .json as --out."
            )
        with self._explain():
            if self.single and out.is_dir():
                raise IsADirectoryError(0, "it is a folder")
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()

    def add(self, row: Row) -> None:
        self.rows.append(row)
        path = self.out if self.single else self.folder / _file_name(row)
        with self._explain(), tempfile.TemporaryDirectory(prefix=".", dir=self.folder) as scratch:
            partial = Path(scratch, "partial")
            with partial.open("w", encoding="utf-8") as file:
                print(to_json(self.rows if self.single else row), file=file, flush=True)
                os.fsync(file.fileno())
            partial.replace(path)

    @contextmanager
    def _explain(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BenchError(
                f"Cannot write to {self.out}: {error.strerror}. "
                "Pass a writable folder or .json file as --out."
            ) from error


def _file_name(row: Row) -> str:
    identity = json.dumps([row["dataset"], row["data_hash"], row["settings"]], sort_keys=True)
    key = hashlib.sha256(identity.encode()).hexdigest()[:12]
    dataset = re.sub(r"[^\w-]+", "_", row["dataset"])[:40]
    return f"{dataset}-{row['backbone']}-{row['pool']}-{row['protocol']}-{key}.json"
