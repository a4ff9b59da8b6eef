"""One fold from its last checkpoint to its stored record, in whichever process."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pyg_setpool.bench.errors import DivergenceError, StoreError, describe
from pyg_setpool.bench.kinds.problem import Problem
from pyg_setpool.bench.results.store import Record, Store
from pyg_setpool.bench.run.board import Board
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.bench.run.versions import versions
from pyg_setpool.bench.settings import Options
from pyg_setpool.data.dataset import Split
from pyg_setpool.ops.backend import choose_backend

_PACKAGES = ("torch", "torch-geometric", "numba", "numpy", "scikit-learn")


@dataclass(frozen=True, eq=False)
class Job:
    problem: Problem
    split: Split
    planned: Record  # the part of the record that is known beforehand, and identifies the fold
    options: Options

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
            error = "A loss or an output was not finite. Lower --lr, or use --standardize."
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

    def _train(self, record: Record, device: str, reached: Callable[[int], None]) -> None:
        settings, store = self.problem.settings, self.store
        fold, seed = self.problem.fold(self.split, device), (record["fold"], record["seed"])
        trainer = Trainer(fold, record["data"]["metric"], settings, seed)
        board = Board(store.board(record)) if store and self.options.tensorboard else None
        if store and (state := store.last_checkpoint(record)):
            trainer.load_state_dict(state)
            record["seconds"] = state["seconds"]
        record["curves"] = trainer.curves
        start = time.perf_counter() - record["seconds"]
        while True:
            if board and trainer.epoch:
                board.log(record)
            reached(trainer.epoch)
            if trainer.epoch == settings.epochs:
                break
            trainer.run_epoch()
            record["seconds"] = round(time.perf_counter() - start, 3)
            if store:
                store.checkpoint(record, trainer.state_dict() | {"seconds": record["seconds"]})
        record["parameters"] = sum(p.numel() for p in trainer.model.parameters() if p.requires_grad)
        if study := trainer.study():
            record["study"] = study
        if store and self.options.save:
            store.save(record, trainer.kept, trainer.predict())

    def _keep(self, record: Record) -> Record:
        if self.store:
            self.store.add(record)
        return record


def _blank() -> dict[str, Any]:
    return {"status": "finished", "error": None, "parameters": None, "seconds": 0, "curves": {}}


def _platform(device: str) -> dict[str, Any]:
    place = torch.device(device)
    how = {"backend": choose_backend(place), "threads": torch.get_num_threads()}
    return {"device": place.type, **how, "versions": versions(*_PACKAGES)}
