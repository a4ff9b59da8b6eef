"""Run folds one after the other, or side by side in worker processes."""

import multiprocessing
import os
import random
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any

import numpy as np
import torch

from pyg_setpool import _compat
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.results.store import Record
from pyg_setpool.bench.run.jobs import Job
from pyg_setpool.ops.backend import requested_backend, use_backend

Reached = Callable[[Job, int], None]


def run_jobs(
    jobs: Iterator[Job], devices: list[str], threads: int, reached: Reached
) -> Generator[tuple[Job, Record], None, None]:
    """One process for each of `devices`. A job is drawn only when one is free to start it."""
    if len(devices) == 1:
        with _borrowed(threads):
            for job in jobs:
                yield job, job.run(devices[0], partial(reached, job))
        return
    workers: list[_Worker] = []
    try:
        workers.extend(_Worker(device, threads) for device in devices)
        while workers:
            ready = wait([worker.pipe for worker in workers])
            for worker in [worker for worker in workers if worker.pipe in ready]:
                yield from _attend(worker, workers, jobs, reached)
    finally:
        for worker in workers:
            worker.stop()


def _attend(
    worker: "_Worker", workers: list["_Worker"], jobs: Iterator[Job], reached: Reached
) -> Iterator[tuple[Job, Record]]:
    job = worker.job
    try:
        message = worker.pipe.recv()
    except (EOFError, OSError):
        worker.process.join()
        died = f"ended with status {worker.process.exitcode}"
        if job is None:
            raise BenchError(
                f"A worker process {died} as it started. In a script, call compare(jobs=...) "
                "under `if __name__ == '__main__':`."
            ) from None
        workers[workers.index(worker)] = _Worker(worker.device, worker.threads)
        yield job, job.fail(f"Its process {died}. If memory ran out, lower --jobs or --batch-size.")
        return
    if isinstance(message, BenchError):
        raise message
    if job and isinstance(message, int):
        reached(job, message)
        return
    worker.job = next(jobs, None)
    if worker.job:
        with suppress(OSError):  # the next `recv` reports the death
            worker.pipe.send(worker.job)
    else:
        worker.stop()
        workers.remove(worker)
    if job:
        yield job, message


class _Worker:
    """Says None when it is ready, then for each job its epochs and its record."""

    def __init__(self, device: str, threads: int) -> None:
        context: Any = multiprocessing.get_context("fork" if _can_fork(threads) else "spawn")
        self.device, self.threads = device, threads
        self.job: Job | None = None
        self.pipe, theirs = context.Pipe()
        backend = requested_backend()
        self.process = context.Process(target=_serve, args=(theirs, device, threads, backend))
        with _ignoring_interrupts():
            self.process.start()
        theirs.close()

    def stop(self) -> None:
        self.process.kill()  # every file is written atomically
        self.process.join()


def _can_fork(threads: int) -> bool:
    """A fork saves seconds of imports, but neither GPUs nor torch's threads survive it."""
    alone = threads == 1 and not torch.accelerator.is_available()
    return sys.platform == "linux" and alone and not _compat.autograd_has_threads()


def _serve(pipe: Any, device: str, threads: int, backend: str) -> None:
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # not the progress bar's, with its lock
    threading.Thread(target=_die_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    # A fork inherits the caller's `no_grad`.
    with suppress(EOFError, ConnectionError), use_backend(backend), torch.enable_grad():
        pipe.send(None)
        try:
            while True:
                pipe.send(pipe.recv().run(device, pipe.send))
        except BenchError as error:
            pipe.send(BenchError(str(error)))


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    """A child inherits this, so Ctrl-C reaches only the parent, even while the child imports."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def _borrowed(threads: int) -> Iterator[None]:
    """Leaves the caller's thread count and generators as they were."""
    before = torch.get_num_threads(), random.getstate(), np.random.get_state()  # noqa: NPY002
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=gpus), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before[0])
        random.setstate(before[1])
        np.random.set_state(before[2])  # noqa: NPY002
