"""Logs the curves and hyperparameters of folds, and their means, for TensorBoard."""

import io
import time
from pathlib import Path
from typing import Any

import numpy as np

from pyg_setpool.bench.results.rows import stack_curves
from pyg_setpool.bench.results.store import Record, Row, Store, seeds_name, writing
from pyg_setpool.bench.run.training import count_epochs


class TensorBoardLog:
    """Replaces the fold's earlier log, so that a resumed fold shows each epoch once.

    `SummaryWriter` writes in a background thread, where we could not report a full disk.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.logged = folder, 0
        self.path = folder / f"events.out.tfevents.{time.time_ns()}"

    def update(self, record: Record) -> None:
        """Appends the epochs that are not logged yet."""
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter
        from torch.utils.tensorboard.summary import hparams, scalar

        series = {
            f"{split}/{name}": values
            for split, scores in record["curves"].items()
            for name, values in scores.items()
        }
        events: list[dict[str, Any]] = []
        if not self.logged:
            settings = {"dataset": record["data"]["dataset"], **record["settings"]}
            settings |= {key: record[key] for key in ("seed", "fold") if key in record}
            _, session, _ = hparams(settings, dict.fromkeys(series, 0))
            events += [{"file_version": "brain.Event:2"}, {"summary": session}]
        for epoch in range(self.logged, count_epochs(record["curves"])):
            events += [{"step": epoch + 1, "summary": scalar(t, series[t][epoch])} for t in series]
        buffer = io.BytesIO()
        for event in events:
            RecordWriter(buffer).write(Event(wall_time=time.time(), **event).SerializeToString())

        with writing(self.folder):
            if not self.logged:
                self.folder.mkdir(parents=True, exist_ok=True)
                for old in self.folder.glob("events.out.tfevents.*"):
                    old.unlink()
            with self.path.open("ab") as file:
                file.write(buffer.getvalue())
        self.logged = count_epochs(record["curves"])


def log_means(store: Store, rows: list[Row], records: list[Record]) -> None:
    """Logs the mean over folds and seeds of each row whose folds all finished."""
    for row in (row for row in rows if not row["problems"]):
        folds = [record for record in records if record["name"] == row["name"]]
        curves = {
            split: {name: np.nanmean(stack_curves(folds, split, name), axis=1) for name in scores}
            for split, scores in folds[0]["curves"].items()
        }
        log = TensorBoardLog(store.tensorboard_folder(f"{row['name']}/{seeds_name(row)}-mean"))
        log.update({"data": folds[0]["data"], "settings": row["settings"], "curves": curves})
