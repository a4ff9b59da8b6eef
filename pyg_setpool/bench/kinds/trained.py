"""The base of the models that `load` returns, which take raw features."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from pyg_setpool.bench.models.tasks import TASKS, Task
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.schema import Schema


class TrainedModel(nn.Module):
    """The networks of one row of a run: one per fold, or the one from `--refit`.

    A subclass implements `_build`, and a `forward` that ends in `_average`. The constructor takes
    each network's stored schema and settings, and leaves loading the weights to the caller.
    """

    feature_names: tuple[str, ...] | None = None

    def __init__(self, schemas: list[Schema], grid: list[Settings]) -> None:
        super().__init__()
        labels = schemas[0].labels
        self.task, self.targets = labels.task, labels.targets
        self.classes = labels.booleans or labels.classes
        # A regression head's scaling is among its weights, so any labels will do here.
        task = TASKS[labels.task](labels.placeholder(1), self.classes, self.targets)
        self.networks = nn.ModuleList(
            self._build(schema, settings, task)
            for schema, settings in zip(schemas, grid, strict=True)
        )

    def _build(self, schema: Schema, settings: Settings, task: Task) -> nn.Module:
        """Returns the network that the fold trained, with fresh weights."""
        raise NotImplementedError

    def _average(self, outputs: Iterable[Tensor]) -> Tensor:
        outs = list(outputs)
        return outs[0] if len(outs) == 1 else TASKS[self.task].combine(torch.stack(outs))

    @property
    def dtype(self) -> torch.dtype:
        return next(self.networks.parameters()).dtype

    @property
    def raw_dtype(self) -> torch.dtype:
        """That of features until they are standardised, since 16 bits may not hold them."""
        return torch.promote_types(self.dtype, torch.float32)


class Scaling(nn.Module):
    """The offsets of the schema, and each network's mean and deviation of the features.

    Args:
        offsets: What is subtracted from each feature before it is rounded, or [].
        statistics: `[networks, 2, features]`, or `[networks, 2, 1]` for the same in all features.
        dtype: The precision in which training standardised the features.
    """

    offsets: Tensor | None
    shift: Tensor
    scale: Tensor

    def __init__(self, offsets: Sequence[float], statistics: list, dtype: torch.dtype) -> None:
        super().__init__()
        # Offsets are whole numbers. As integers, they are not rounded by `model.float()`.
        exact = torch.tensor(offsets, dtype=torch.float64)
        exact = exact.long() if (exact.abs() < 2.0**63).all() else exact
        self.register_buffer("offsets", exact if any(offsets) else None)
        for n, name in enumerate(("shift", "scale")):
            self.register_buffer(name, torch.tensor([one[n] for one in statistics], dtype=dtype))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Scaling":
        """The buffers follow the model, except into 16 bits."""
        return super()._apply(lambda t: new if (new := fn(t)).itemsize > 2 else t.to(new.device))

    def center(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """Returns raw features as a dataset holds them."""
        return (x if self.offsets is None else x.double() - self.offsets).to(dtype)

    def forward(self, x: Tensor, network: int) -> Tensor:
        """Standardises centred features for one network."""
        return ((x - self.shift[network]) / self.scale[network]).to(x.dtype)


def check_matrix(name: str, x: object, width: int, remedy: str) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"Expected '{name}' to be a tensor, got {type(x).__name__}. {remedy}")
    if x.dim() != 2 or x.size(1) != width:
        raise ValueError(
            f"Expected '{name}' as [rows, {width}], got shape {list(x.shape)}. {remedy}"
        )
