"""The network for graphs, applied to clouds as kNN graphs, or as sets if it uses no edges."""

from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.utils import cumsum, to_undirected

from pyg_setpool import UMBCAggregation
from pyg_setpool.bench.models.backbones import BACKBONES, Batch, layer_options
from pyg_setpool.bench.models.network import Network
from pyg_setpool.bench.models.slot_dropout import SAMPLES, drops_slots, sample_slots
from pyg_setpool.bench.models.tasks import Classification, Task
from pyg_setpool.bench.models.wiring import check_options
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import parse
from pyg_setpool.streaming.state import State
from pyg_setpool.transforms import knn_graph

NEIGHBOURS = 16


class CloudNetwork(Network):
    """Takes `[B, P, 3]`. In eval mode, a UMBC with slot dropout averages several predictions."""

    def __init__(self, settings: Settings, task: Task, set_size: int) -> None:
        settings, k = _pop_k(settings)
        super().__init__(settings, 3, task, set_size)
        self.k = k if any(layer.uses_edges for layer in self.layers) else None
        self.has_classes = isinstance(task, Classification)
        self.samples = settings.samples or SAMPLES

    def elements(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the pool's input, `x` and `index`."""
        batch = as_batch(points, self.k)
        return self.encode(batch), batch.graph

    def forward(self, points: Tensor) -> Tensor:  # type: ignore[override]
        if drops_slots(self.pool) and not self.training:
            samples = self.sample(self.state(points), self.umbc.slot_dropout, self.samples)
            return average(samples) if self.has_classes else samples.mean(0)
        return self.head(self.pool(*self.elements(points), dim_size=points.size(0)))

    @property
    def umbc(self) -> UMBCAggregation:
        assert isinstance(self.pool, UMBCAggregation)
        return self.pool

    def state(self, points: Tensor) -> State:
        return self.umbc.update(self.umbc.init_state(len(points)), *self.elements(points))

    def sample(self, state: State, rate: float, count: int) -> Tensor:
        """Returns logits `[count, B, classes]`, with slots dropped at `rate`."""
        trained, self.umbc.slot_dropout = self.umbc.slot_dropout, rate
        try:
            return self.head(sample_slots(self.umbc, state, count))
        finally:
            self.umbc.slot_dropout = trained


def average(logits: Tensor) -> Tensor:
    """Returns the logits of the mean of the samples' probabilities."""
    return logits.log_softmax(-1).logsumexp(0)


def as_batch(points: Tensor, k: int | None) -> Batch:
    """Returns a batch that connects two points if either is among the `k` nearest to the other."""
    x, sets = points.flatten(0, 1), torch.arange(points.size(0), device=points.device)
    index = sets[:, None].expand(-1, points.size(1)).flatten()
    if k is None:
        return Batch(x, sets, index, sets[:0], sets[:0], x[:0, 0], None, None)
    row, col = to_undirected(knn_graph(x, k + 1, index, loop=True), num_nodes=len(x))
    degree = row.bincount(minlength=len(x))
    norm = (degree[row] * degree[col]).to(x.dtype).rsqrt()
    return Batch(x, sets, index, cumsum(degree), col, norm, None, None)


def _pop_k(settings: Settings) -> tuple[Settings, int]:
    """Returns the settings without the backbone's option `k`, and its value."""
    spec = parse(settings.backbone)
    if spec.is_custom:
        return settings, NEIGHBOURS
    uses_edges = spec.name in BACKBONES and BACKBONES[spec.name].uses_edges
    check_options(spec, ["k"] if uses_edges else [], layer_options(spec.name))
    k = spec.options.pop("k", NEIGHBOURS)
    return replace(settings, backbone=str(spec)), k
