"""The model for bags, and how a batch that is too large for memory goes through it."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import aggr

from pyg_setpool import Chunk, pool_chunks
from pyg_setpool.bench.errors import BenchError, describe
from pyg_setpool.bench.kinds.labelled import LabelledFold
from pyg_setpool.bench.models.pools import construct, make_pool, output_width
from pyg_setpool.bench.models.tasks import Task
from pyg_setpool.bench.models.wiring import ElementMLP
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.datasets.bags import Bags
from pyg_setpool.data.manifest import Split

CHUNK_SIZE = 16_384
_MAX_MEAN_SIZE = 32  # a slide's true size would make `mean_size` far too large for any pool
_REDUCTIONS = aggr.MeanAggregation, aggr.SumAggregation, aggr.MaxAggregation, aggr.MinAggregation


class BagNetwork(nn.Module):
    """An MLP on each instance, a pool, and a head."""

    def __init__(
        self,
        settings: Settings,
        in_channels: int,
        task: Task,
        set_size: int,
        pool: Callable[..., Any] | None = None,
    ) -> None:
        """`pool`, a class or a module that is copied, replaces the one in the settings."""
        super().__init__()
        self.encoder = ElementMLP(in_channels, settings)
        channels = self.encoder.out_channels
        if pool is None:
            self.pool, self.width = make_pool(settings.pool, channels, set_size)
        else:
            self.pool, self.width = _own_pool(pool, channels)
        self.head = task.head(self.width, settings)

    @property
    def streams(self) -> bool:
        return type(self.pool) in _REDUCTIONS or hasattr(self.pool, "init_state")


def _own_pool(given: Callable[..., Any], channels: int) -> tuple[nn.Module, int]:
    try:
        if not isinstance(given, nn.Module):
            return construct(given, channels, {})
        pool = copy.deepcopy(given).cpu().float()
        return pool, output_width(pool, channels)
    except Exception as error:  # the user's code may raise anything
        raise BenchError(
            f"Pass a pool that takes (x, index, dim_size=...) for x of width {channels}: that is "
            f"`hidden`, or the number of features without a backbone. It raised {describe(error)}"
        ) from error


class _Chunks:
    """Reads the bags again for each pass."""

    def __init__(self, read: Callable[[int], Iterator[Tensor]], ids: np.ndarray) -> None:
        self.read, self.ids = read, ids

    def __iter__(self) -> Iterator[Chunk]:
        for position, bag in enumerate(self.ids):
            for x in self.read(bag):
                yield Chunk(x, torch.full((len(x),), position, device=x.device))


class BagFold(LabelledFold):
    noun = "bag"
    pool_module: Callable[..., Any] | None = None  # for `BagNetwork`

    def __init__(self, bags: Bags, settings: Settings, split: Split, device: str) -> None:
        self.bags, self.size = bags, settings.chunk_size or CHUNK_SIZE
        super().__init__(bags, settings, split, device)
        self.shift, self.scale = torch.tensor(self.schema.statistics["scaling"], device=device)

    def fit_statistics(self) -> dict[str, Any]:
        train = self.split.train
        return {
            "set_size": min(_MAX_MEAN_SIZE, round(self.bags.sizes[train].mean())),
            "scaling": self.bags.scaling(train) if self.settings.standardize else [[0.0], [1.0]],
        }

    def model(self) -> nn.Module:
        size = self.schema.statistics["set_size"]
        model = BagNetwork(self.settings, self.bags.width, self.task, size, self.pool_module)
        return model.to(self.device)

    def forward(self, model: nn.Module, ids: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        assert isinstance(model, BagNetwork)
        return model.head(self.pool(model, ids))

    def pool(self, model: BagNetwork, ids: np.ndarray) -> Tensor:
        """Returns the pooled vectors of a batch."""
        needs_batch = model.training and model.encoder.wiring.norm == "batch"
        if needs_batch or self.bags.sizes[ids].sum() <= self.size:
            return self._pool_whole(model, ids)
        chunks = _Chunks(self._read, ids)
        if model.streams:
            return pool_chunks(model.pool, chunks, len(ids), model.encoder)
        # One bag at a time, each computed again in the backward pass. The tensor tells
        # `checkpoint` whose random numbers to repeat.
        alone = [partial(self._pool_whole, model, one) for one in ids[:, None]]
        pooled = [checkpoint(lambda _, f=f: f(), self.shift, use_reentrant=False) for f in alone]
        return torch.cat(pooled)

    def elements(self, model: BagNetwork, example: int) -> tuple[Tensor, np.ndarray | None]:
        encoded = torch.cat([model.encoder(x) for x in self._read(example)])
        return encoded, self.bags.bags[example].coords()

    def count_axes(self) -> int:
        found = (bag.coords() for bag in self.bags.bags)
        return min(3, max(0 if coords is None else coords.shape[-1] for coords in found))

    def _pool_whole(self, model: BagNetwork, ids: np.ndarray) -> Tensor:
        blocks = [block for bag in ids for block in self.bags.bags[bag].blocks(self.size)]
        x = self._standardize(np.concatenate(blocks))  # one transfer to the device
        index = torch.repeat_interleave(torch.from_numpy(self.bags.sizes[ids])).to(self.device)
        return model.pool(model.encoder(x), index, dim_size=len(ids))

    def _read(self, bag: int) -> Iterator[Tensor]:
        return map(self._standardize, self.bags.bags[bag].blocks(self.size))

    def _standardize(self, block: np.ndarray) -> Tensor:
        return torch.from_numpy(block).to(self.device).sub_(self.shift).div_(self.scale)
