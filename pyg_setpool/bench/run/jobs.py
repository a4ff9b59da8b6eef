"""One fold from its last checkpoint to its stored record, in whichever process."""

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
from pyg_setpool.bench.results.store import Record, Store
from pyg_setpool.bench.run.board import Board
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.bench.run.tuning import Choice
from pyg_setpool.bench.run.versions import versions
from pyg_setpool.bench.settings import Options
from pyg_setpool.data.dataset import Split
from pyg_setpool.ops.backend import any_trial_failed, choose_backend

_PACKAGES = ("torch", "torch-geometric", "numba", "numpy", "scikit-learn")
Candidates = list[tuple[Choice, Problem]]


@dataclass(frozen=True, eq=False)
class Job:
    candidates: Candidates  # one, unless the fold is tuned
    split: Split
    planned: Record  # the part of the record that is known beforehand, and identifies the fold
    options: Options

    @property
    def problem(self) -> Problem:
        return self.candidates[0][1]

    @property
    def epochs(self) -> int:
        return sum(problem.settings.epochs for _, problem in self.candidates)

    @property
    def store(self) -> Store | None:
        return Store(self.options.out) if self.options.out else None

    def run(self, device: str, reached: Callable[[int], None]) -> Record:
        """Calls `reached` with the number of finished epochs, whenever that has been stored."""
        record = self.planned | _blank()
        try:
            self._train(record, device, reached)
        except StoreError:
            raise
        except DivergenceError:
            scale = ", or use --standardize" * (self.problem.settings.standardize is False)
            error = f"A loss or an output was not finite. Lower --lr{scale}."
            record |= {"status": "diverged", "error": error}
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}, line {frame.lineno}"
            record |= {"status": "failed", "error": f"{describe(error)} ({place})"}
        return self._keep(record | _platform(device))  # only now: "auto" may have fallen back

    def fail(self, error: str) -> Record:
        return self._keep(self.planned | _blank() | {"status": "failed", "error": error})

    def stored(self) -> Record | None:
        return self.store.finished(self.planned, self.options.save) if self.store else None

    def chosen(self, record: Record) -> Problem:
        return next(own for choice, own in self.candidates if choice == record.get("chosen", {}))

    def add_inputs(self, record: Record) -> None:
        """Gives saved weights what `predict` needs, if they lack it or a column was renamed."""
        if (store := self.store) is None or not store.has(record, "weights"):
            return
        inputs = self.chosen(record).fold(self.split, "cpu").inputs()
        with suppress(StoreError):  # absent or damaged
            if inputs.items() <= store.load(record, "inputs").items():
                return
        if inputs:
            store.save_inputs(record, inputs)

    def _train(self, record: Record, device: str, reached: Callable[[int], None]) -> None:
        """Candidates are trained in turn. A checkpoint holds the current one and the best."""
        state = (self.store and self.store.last_checkpoint(record)) or {}
        record["seconds"], best = state.get("seconds", 0), state.get("best")
        for place in range(state.get("place", 0), len(self.candidates)):
            trainer = self._trainer(place, device)
            if state and place == state.get("place", 0):
                trainer.load_state_dict(state)
            try:
                self._run_epochs(record, trainer, {"place": place, "best": best}, reached)
            except DivergenceError:  # another candidate may do
                if best is None and place == len(self.candidates) - 1:
                    raise
                continue
            if trainer.settings.tune and (best is None or trainer.standing() > best["standing"]):
                best = {"place": place, "standing": trainer.standing()}
                best |= {"curves": trainer.curves, "kept": trainer.kept}
        if best:
            trainer = self._trainer(best["place"], device)
            trainer.curves, trainer.kept = best["curves"], best["kept"]
            record |= {"curves": trainer.curves, "chosen": self.candidates[best["place"]][0]}
            if board := self._board():
                board.log(record)
        self._finish(record, trainer)

    def _run_epochs(
        self,
        record: Record,
        trainer: Trainer,
        tuning: dict[str, Any],
        reached: Callable[[int], None],
    ) -> None:
        board = None if trainer.settings.tune else self._board()
        before = sum(problem.settings.epochs for _, problem in self.candidates[: tuning["place"]])
        record["curves"], start = trainer.curves, time.perf_counter() - record["seconds"]
        while True:
            if board and trainer.epoch:
                board.log(record)
            reached(before + trainer.epoch)
            if trainer.done:
                return
            trainer.run_epoch()
            record["seconds"] = round(time.perf_counter() - start, 3)
            if self.store:
                state = trainer.state_dict() | tuning | {"seconds": record["seconds"]}
                self.store.checkpoint(record, state)

    def _board(self) -> Board | None:
        store = self.store
        return Board(store.board(self.planned)) if store and self.options.tensorboard else None

    def _trainer(self, place: int, device: str) -> Trainer:
        problem, seed = self.candidates[place][1], (self.planned["fold"], self.planned["seed"])
        fold = problem.fold(self.split, device)
        return Trainer(fold, self.planned["data"]["metric"], problem.settings, seed)

    def _finish(self, record: Record, trainer: Trainer) -> None:
        record["parameters"] = sum(p.numel() for p in trainer.model.parameters() if p.requires_grad)
        record["baseline"] = trainer.fold.baseline()[record["data"]["metric"]]
        if calibration := trainer.kept.pop("calibration", None):
            record["calibration"] = calibration
        if study := trainer.study():
            record["study"] = study
        if self.store and self.options.save:
            built = self.chosen(record).resolved  # with this fold's tuned values
            model = record["model"] | {"backbone": built.backbone, "pool": built.pool}
            self.store.save(record, trainer.kept | {"model": model}, trainer.predict())
            if inputs := trainer.fold.inputs():
                self.store.save_inputs(record, inputs)

    def _keep(self, record: Record) -> Record:
        if self.store:
            self.store.add(record)
        return record


def _blank() -> dict[str, Any]:
    return {"status": "finished", "error": None, "parameters": None, "seconds": 0, "curves": {}}


def _platform(device: str) -> dict[str, Any]:
    place = torch.device(device)
    backend = choose_backend(place)
    if backend == "triton" and any_trial_failed(place):
        backend = "triton+torch"
    how = {"backend": backend, "threads": torch.get_num_threads()}
    return {"device": place.type, **how, "versions": versions(*_PACKAGES)}
