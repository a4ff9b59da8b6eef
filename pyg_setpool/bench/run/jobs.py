"""Runs one fold, from its last checkpoint to its stored record."""

import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pyg_setpool.bench.errors import DivergenceError, StoreError, describe
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.results.store import Record, Store, fold_name
from pyg_setpool.bench.run.machine import describe_platform
from pyg_setpool.bench.run.tensorboard import TensorBoardLog
from pyg_setpool.bench.run.training import InitialLossError, Trainer
from pyg_setpool.bench.run.tuning import Choice, tuned_values
from pyg_setpool.bench.settings import RunOptions
from pyg_setpool.data.manifest import Split

Candidates = list[tuple[Choice, Problem]]


@dataclass(frozen=True, eq=False)
class Job:
    candidates: Candidates  # only one without --tune
    split: Split
    planned: Record  # the entries of the record that are known beforehand, and identify the fold
    options: RunOptions

    @property
    def problem(self) -> Problem:
        return self.candidates[0][1]

    @property
    def epochs(self) -> int:
        return sum(problem.settings.epochs for _, problem in self.candidates)

    @property
    def saves(self) -> bool:
        return self.options.save

    @property
    def tunes(self) -> bool:
        return bool(self.problem.settings.tune)

    @property
    def store(self) -> Store | None:
        return Store(self.options.out) if self.options.out else None

    def run(self, device: str, on_epoch: Callable[[int], None]) -> Record:
        """Trains and stores the fold. `on_epoch` receives the number of epochs that are done."""
        record = self._new_record()
        try:
            self._train(record, device, on_epoch)
        except StoreError:
            raise
        except DivergenceError as error:
            record |= {"status": "diverged", "error": self._explain_divergence(error)}
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            location = f"{Path(frame.filename).name}, line {frame.lineno}"
            record |= {"status": "failed", "error": f"{describe(error)} ({location})"}
        # Only now, since the "auto" backend may have fallen back during training.
        return self._add(record | describe_platform(torch.device(device)))

    def fail(self, error: str) -> Record:
        return self._add(self._new_record() | {"status": "failed", "error": error})

    def stored_record(self) -> Record | None:
        return self.store.finished(self.planned, self.saves) if self.store else None

    def chosen_problem(self, record: Record) -> Problem:
        return next(one for choice, one in self.candidates if choice == record.get("chosen", {}))

    def update_inputs(self, record: Record) -> None:
        """Saves what `predict` needs, if saved weights lack it or a column was renamed since."""
        if (store := self.store) is None or not store.has(record, "weights"):
            return
        inputs = self.chosen_problem(record).fold(self.split, "cpu").inputs()
        with suppress(StoreError):  # absent or damaged
            if inputs.items() <= store.load(record, "inputs").items():
                return
        if inputs:
            store.save_inputs(record, inputs)

    def _new_record(self) -> Record:
        blank = {"status": "finished", "error": None, "parameters": None, "seconds": 0}
        return self.planned | blank | {"curves": {}}

    def _train(self, record: Record, device: str, on_epoch: Callable[[int], None]) -> None:
        """Trains the candidates in turn. A checkpoint holds the current one and the best so far."""
        state = (self.store and self.store.load_checkpoint(record)) or {}
        record["seconds"] = state.get("seconds", 0)
        first, best = state.get("candidate", 0), state.get("best_candidate")
        for index in range(first, len(self.candidates)):
            trainer = self._trainer(index, device)
            if state and index == first:
                trainer.load_state_dict(state)
            try:
                self._run_epochs(record, trainer, index, best, on_epoch)
            except DivergenceError:
                if best is None and index == len(self.candidates) - 1:  # no candidate is left
                    raise
                continue
            if self.tunes and (best is None or trainer.best_score() > best["score"]):
                best = {"index": index, "score": trainer.best_score()}
                best |= {"curves": trainer.curves, "best_epoch": trainer.best_epoch}
        if best:
            trainer = self._trainer(best["index"], device)
            trainer.curves, trainer.best_epoch = best["curves"], best["best_epoch"]
            record |= {"curves": trainer.curves, "chosen": self.candidates[best["index"]][0]}
            if log := self._tensorboard():
                log.update(record)
        record["parameters"] = sum(p.numel() for p in trainer.model.parameters() if p.requires_grad)
        self._finish(record, trainer)

    def _run_epochs(
        self,
        record: Record,
        trainer: Trainer,
        index: int,
        best: dict[str, Any] | None,
        on_epoch: Callable[[int], None],
    ) -> None:
        log = None if self.tunes else self._tensorboard()
        earlier = sum(problem.settings.epochs for _, problem in self.candidates[:index])
        record["curves"], start = trainer.curves, time.perf_counter() - record["seconds"]
        while True:
            if log and trainer.epoch:
                log.update(record)
            on_epoch(earlier + trainer.epoch)
            if trainer.done:
                return
            trainer.run_epoch()
            record["seconds"] = round(time.perf_counter() - start, 3)
            if self.store:
                state = {"candidate": index, "best_candidate": best, "seconds": record["seconds"]}
                self.store.save_checkpoint(record, trainer.state_dict() | state)

    def _tensorboard(self) -> TensorBoardLog | None:
        if self.store and self.options.tensorboard:
            return TensorBoardLog(self.store.tensorboard_folder(fold_name(self.planned)))
        return None

    def _trainer(self, index: int, device: str) -> Trainer:
        problem, seed = self.candidates[index][1], (self.planned["fold"], self.planned["seed"])
        fold = problem.fold(self.split, device)
        return Trainer(fold, self.planned["data"]["metric"], problem.settings, seed)

    def _finish(self, record: Record, trainer: Trainer) -> None:
        record["baseline"] = trainer.fold.baseline()[record["data"]["metric"]]
        if calibration := trainer.best_epoch.pop("calibration", None):
            record["calibration"] = calibration
        if study := trainer.study():
            record["study"] = study
        self._save(record, trainer)

    def _save(self, record: Record, trainer: Trainer) -> None:
        if self.store and self.saves:
            built = self.chosen_problem(record).resolved  # with this fold's tuned values
            model = record["model"] | {"backbone": built.backbone, "pool": built.pool}
            self.store.save(record, trainer.best_epoch | {"model": model}, trainer.predict())
            if inputs := trainer.fold.inputs():
                self.store.save_inputs(record, inputs)

    def _explain_divergence(self, error: DivergenceError) -> str:
        settings = self.problem.settings
        features = "check the features for extreme values"
        if settings.standardize is False:
            features = "scale the features with --standardize"
        if isinstance(error, InitialLossError):
            return (
                "The loss was not finite before the first step, so the learning rate is not the "
                f"cause. Check the options of the pool, and {features}."
            )
        rate = "the rates in --tune" if "lr" in tuned_values(settings) else f"--lr {settings.lr:g}"
        return (
            "A loss or an output stopped being finite in training, most likely because the "
            f"learning rate is too high. Lower {rate}, or else {features}."
        )

    def _add(self, record: Record) -> Record:
        if self.store:
            self.store.add(record)
        return record
