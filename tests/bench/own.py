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


class Noisy(torch.nn.Module):
    """Draws on every generator, and keeps a buffer. $TRIP, as "kill 9", strikes at that step."""

    steps = 0

    def __init__(self, channels):
        super().__init__()
        self.lin = torch.nn.Linear(channels, channels)
        self.register_buffer("drift", torch.zeros(()))

    def forward(self, x, index, dim_size):
        if self.training:
            self.drift += 0.01
            x = x + 0.1 * (torch.randn_like(x) + random.random() + np.random.rand())  # noqa: NPY002
            Noisy.steps += 1
            action, _, step = os.environ.get("TRIP", "").partition(" ")
            if step == str(Noisy.steps):
                _strike(action)
        return scatter(self.lin(x) + self.drift, index, dim_size=dim_size, reduce="mean")


def _strike(action):
    if action == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if action == "hang":
        Path(f"{os.getpid()}.hangs").touch()
        time.sleep(300)
    raise {"interrupt": KeyboardInterrupt, "fail": OSError("no /home/me/weights.pt")}[action]


class Deadly(Noisy):
    def forward(self, x, index, dim_size):
        if self.training:
            os._exit(7)
        return super().forward(x, index, dim_size)


class Witness(Noisy):
    """Leaves its rank's name in the current folder, and waits until both ranks have a fold."""

    def forward(self, x, index, dim_size):
        if self.training and "RANK" in os.environ:
            Path(f"rank{os.environ['RANK']}").touch()
            deadline = time.monotonic() + 60
            while len(list(Path().glob("rank?"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.01)
        return super().forward(x, index, dim_size)


class Telling(Noisy):
    """Leaves the name of the backend that training asks for in the current folder."""

    def forward(self, x, index, dim_size):
        if self.training:
            Path(f"{requested_backend()}.asked").touch()
        return super().forward(x, index, dim_size)


class Configurable(Noisy):
    def __init__(self, channels, power=2, mode="true", sizes=(1, 2), act=abs, file=os.devnull):
        super().__init__(channels)


class Flat(torch.nn.Module):
    def forward(self, x, index, dim_size):
        return x.sum(0)
