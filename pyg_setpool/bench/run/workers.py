"""Runs folds in this process, or in parallel in loky's worker processes."""

import gc
import multiprocessing
import os
import random
import re
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.process_executor import TerminatedWorkerError

from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.results.store import Record
from pyg_setpool.bench.run.jobs import Job
from pyg_setpool.ops.backend import requested_backend, use_backend

OnEpoch = Callable[[Job, int], None]

_PYG_IMPORT_WARNING = "ignore:`torch.jit.script` is"
_progress: Connection  # in a worker, the pipe on which it reports finished epochs


def run_jobs(
    jobs: Iterator[Job], devices: list[str], threads: int, on_epoch: OnEpoch
) -> Generator[tuple[Job, Record], None, None]:
    """Yields jobs as they finish, with one process per entry of `devices`.

    A job is taken from `jobs` only when a process is free, so that ranks can share the iterator.
    """
    if len(devices) == 1:
        with _isolated(threads):
            for job in jobs:
                yield job, job.run(devices[0], partial(on_epoch, job))
        return
    # A fork would hang in collecting garbage that owns threads, such as an ONNX Runtime session.
    gc.collect()
    workers = [_Worker(device, threads) for device in devices]
    idle = list(workers)
    running: dict[Future[Record], tuple[_Worker, Job]] = {}
    try:
        while True:
            while idle and (next_job := next(jobs, None)):
                worker = idle.pop()
                running[worker.submit(next_job)] = worker, next_job
            if not running:
                return
            done, _ = wait(running, timeout=0.2, return_when=FIRST_COMPLETED)
            for worker, job in running.values():
                while worker.pipe.poll():
                    on_epoch(job, worker.pipe.recv())
            for future in done:
                worker, job = running.pop(future)
                idle.append(worker)
                yield job, worker.result(job, future)
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    """An executor with a single process, since a killed process fails all jobs of its executor."""

    def __init__(self, device: str, threads: int) -> None:
        self.device, self.threads = device, threads
        self.pipe, self.child_pipe = multiprocessing.Pipe(duplex=False)
        self.executor: Any = None

    def submit(self, job: Job) -> Future[Record]:
        self.executor = self.executor or ProcessPoolExecutor(
            max_workers=1,
            context=multiprocessing.get_context("fork") if _can_fork(self.threads) else None,
            initializer=_start_worker,
            initargs=(self.child_pipe, os.getpid()),
            env={"PYTHONWARNINGS": ",".join([*sys.warnoptions, _PYG_IMPORT_WARNING])},
        )
        classes = plugins.classes_in_main(job.problem.settings)
        arguments = job, self.device, self.threads, requested_backend(), classes
        with _ignoring_interrupts():  # the first job starts the process
            return self.executor.submit(_run_job, *arguments)

    def result(self, job: Job, future: Future[Record]) -> Record:
        try:
            return future.result()
        except TerminatedWorkerError as error:
            self.stop()
            status = "".join(re.findall(r"\{(.*)\}", str(error))) or "an unknown status"
            return job.fail(
                f"Its process ended with {status}. If memory ran out, lower --jobs or --batch-size."
            )

    def stop(self) -> None:
        if self.executor:
            self.executor.shutdown(kill_workers=True)  # safe, as every file is written atomically
            self.executor = None


def _can_fork(threads: int) -> bool:
    """Returns whether a fork is safe. It saves the five seconds that loky's process takes to start.

    GPUs, torch's thread pool and autograd's threads do not survive a fork. The last start even
    without a GPU, once something has been compiled or exported.
    """
    if sys.platform != "linux" or threads > 1 or torch.accelerator.is_available():
        return False
    with suppress(OSError):  # a thread may end meanwhile
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        return not any(name.startswith("pt_autograd") for name in names)
    return False


def _start_worker(progress: Connection, parent_pid: int) -> None:
    global _progress
    _progress = progress
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # a fork has the progress bar's
    threading.Thread(target=_exit_with, args=[parent_pid], daemon=True).start()


def _exit_with(pid: int) -> None:
    """Otherwise a worker would keep writing after the main process, with its lock, was killed."""
    with suppress(psutil.NoSuchProcess):
        psutil.Process(pid).wait()
    os._exit(1)


def _run_job(job: Job, device: str, threads: int, backend: str, classes: dict[str, Any]) -> Record:
    plugins.received.update(classes)
    with _isolated(threads), use_backend(backend):
        return job.run(device, _progress.send)


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    """A new process inherits this, so Ctrl-C reaches only the main one, even during imports."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def _isolated(threads: int) -> Iterator[None]:
    """Sets the thread count and enables gradients. Restores them, and the random generators."""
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
