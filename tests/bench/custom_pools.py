"""Pools as a user might write them."""

import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import torch
from torch_geometric.utils import scatter

from pyg_setpool.ops.backend import requested_backend
from tests.bench.helpers import wait_until


class Noisy(torch.nn.Module):
    """Uses every random generator, and has a buffer. With FAULT="kill 9", it dies in step 9."""

    steps = 0

    def __init__(self, channels):
        super().__init__()
        self.lin = torch.nn.Linear(channels, channels)
        self.register_buffer("drift", torch.zeros(()))

    def forward(self, x, index, dim_size):
        if self.training:
            self.on_step()
            self.drift += 0.01
            x = x + 0.1 * (torch.randn_like(x) + random.random() + np.random.rand())  # noqa: NPY002
        return scatter(self.lin(x) + self.drift, index, dim_size=dim_size, reduce="mean")

    def on_step(self):
        Noisy.steps += 1
        fault, _, step = os.environ.get("FAULT", "").partition(" ")
        if step != str(Noisy.steps):
            return
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            hang()
        raise {"interrupt": KeyboardInterrupt, "fail": OSError("no /home/me/weights.pt")}[fault]


def hang():
    Path(f"{os.getpid()}.hangs").touch()
    time.sleep(300)


class Hangs(Noisy):
    def on_step(self):
        hang()


class ExitsOnce(Noisy):
    """Ends the first process that trains it."""

    def on_step(self):
        try:
            Path("exited").touch(exist_ok=False)
        except FileExistsError:
            return
        os._exit(7)


class RecordsRank(Noisy):
    """Creates a file named after its rank, and waits until both ranks have a fold."""

    def on_step(self):
        if "RANK" in os.environ:
            Path(f"rank{os.environ['RANK']}").touch()
            wait_until(lambda: len(list(Path().glob("rank?"))) == 2)


class RecordsBackend(Noisy):
    """Creates a file named after the backend that is requested during training."""

    def on_step(self):
        Path(f"{requested_backend()}.requested").touch()


class Configurable(Noisy):
    def __init__(self, channels, power=2, mode="true", sizes=(1, 2), act=abs, file=os.devnull):
        super().__init__(channels)


class Flat(torch.nn.Module):
    def forward(self, x, index, dim_size):
        return x.sum(0)
