"""`--refit`: trains one more model per row, on all the data."""

import math
import statistics
from dataclasses import dataclass

import numpy as np

from pyg_setpool.bench.results.store import Record, Row, fold_name
from pyg_setpool.bench.results.text import digest
from pyg_setpool.bench.run.jobs import Job
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.data.manifest import Split


@dataclass(frozen=True, eq=False)
class RefitJob(Job):
    """A fold without validation and test data, which stops at a given epoch."""

    @property
    def epochs(self) -> int:
        return self.planned["refit"]["epochs"]

    @property
    def saves(self) -> bool:
        return True

    @property
    def tunes(self) -> bool:
        return False

    def _trainer(self, index: int, device: str) -> Trainer:
        trainer = super()._trainer(index, device)
        trainer.last_epoch = self.epochs  # the learning rate follows the folds' schedule up to it
        return trainer

    def _finish(self, record: Record, trainer: Trainer) -> None:
        assert self.store
        self.store.remove(record)  # an earlier refit's record must not describe the new weights
        self._save(record, trainer)


def plan_refits(rows: list[Row], jobs: list[Job]) -> dict[str, Job]:
    """Returns a job for each row whose folds all finished, by its name."""
    refits = [
        _plan(row, next(job for job in jobs if job.planned["name"] == row["name"]))
        for row in rows
        if not row["problems"]
    ]
    return {fold_name(job.planned): job for job in refits}


def _plan(row: Row, first: Job) -> RefitJob:
    """Takes the folds' most frequent choice, and the median epoch of the folds that made it.

    A tie goes to the first candidate.
    """
    choices = row["chosen_settings"] or [{}] * len(row["chosen_epochs"])
    choice, problem = max(first.candidates, key=lambda candidate: choices.count(candidate[0]))
    chosen = [n for n, one in zip(row["chosen_epochs"], choices, strict=True) if one == choice]
    refit = {"epochs": math.ceil(statistics.median(chosen))}
    count = first.planned["data"][f"num_{row['kind']}"]
    planned = first.planned | {
        "fold": row["settings"]["folds"],  # seeds the weights and the batches, as a further fold
        "refit": refit,
        "chosen": choice,
        "sizes": {"train": count, "validation": 0, "test": 0},
        # A stored model is reused only while this is equal. More seeds may change the choices.
        "split_hash": digest([first.planned["seed"], refit, choice]),
    }
    split = Split(np.arange(count), np.arange(0), np.arange(0))
    return RefitJob([(choice, problem)], split, planned, first.options)
