"""The options of a built-in backbone: depth, normalisation, residual connections and dropout."""

from collections.abc import Callable, Collection
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import Spec, parse

NO_BACKBONE = "none"  # pools the features as they are

# For each option, a description of its valid values and a test for them.
_COUNT = "a positive integer", lambda value: type(value) is int and value > 0
_SWITCH = "true or false", lambda value: isinstance(value, bool)
_OPTIONS = {
    "layers": _COUNT,
    "norm": ("batch, layer or none", lambda value: value in ("batch", "layer", None)),
    "residual": _SWITCH,
    "input_layer": _SWITCH,
    "dropout": ("from 0 to below 1", lambda p: isinstance(p, int | float) and 0 <= p < 1),
}


def check_options(spec: Spec, counts: Collection[str] = (), free: Collection[str] = ()) -> None:
    """Raises for an unknown or invalid option.

    `counts` names further integer options, and `free` those that the layer checks itself.
    """
    if spec.name == NO_BACKBONE and spec.options:
        raise BenchError("The backbone none has no layers, so it takes no options.")
    known = _OPTIONS | dict.fromkeys(counts, _COUNT) | dict.fromkeys(free, ("", lambda value: True))
    for key, value in spec.options.items():
        if key not in known:
            raise BenchError(
                f"The backbone {spec.name} has no option {key!r}. It takes {', '.join(known)}."
            )
        if not known[key][1](value):
            raise BenchError(f"In {spec}, {key} must be {known[key][0]}.")


def strong_defaults(batch_size: int) -> dict[str, Any]:
    """Returns the default options of a backbone for graphs, bags and clouds.

    With that layer, the residual path carries each node's features, which a first convolution would
    average with those of its neighbours.
    """
    norm = "batch" if batch_size > 1 else "layer"  # batch norm would erase a single set's mean
    return {"input_layer": True, "norm": norm, "residual": True, "dropout": 0}


def resolve_backbone(backbone: str, defaults: dict[str, Any]) -> str:
    """Returns `backbone` with `defaults` filled in, and without the options that are off."""
    if (spec := parse(backbone)).is_custom or spec.name == NO_BACKBONE:
        return backbone
    options = defaults | spec.options
    off = [key for key in options.keys() & _OPTIONS if not options[key]]
    off = [key for key in off if _OPTIONS[key][1](options[key])]  # a bad value is reported later
    return str(Spec(spec.name, {key: options[key] for key in options if key not in off}))


class _BatchNorm(nn.BatchNorm1d):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training or len(x) > 1:
            return super().forward(x)
        # One element has no variance, so it is normalised with the running statistics.
        statistics = self.running_mean, self.running_var
        return F.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)


class LayerStack(nn.Module):
    """Connects layers, so that each after the first computes `x + norm(layer(dropout(relu(x))))`.

    No dropout follows the last layer, where its zeros would shift a sort pool's quantiles.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        spec = parse(settings.backbone)
        options = {} if spec.is_custom else spec.options
        self.norm, self.residual = options.get("norm"), options.get("residual", False)
        norm = {"batch": _BatchNorm, "layer": nn.LayerNorm, None: nn.Identity}[self.norm]
        self.input_layer = options.get("input_layer", False)  # a linear layer that comes first
        self.count = options.get("layers", settings.layers) + self.input_layer
        if spec.name == NO_BACKBONE:
            self.count = 0
        self.norms = nn.ModuleList(norm(settings.hidden) for _ in range(self.count))
        if self.input_layer:
            # A few outliers among raw features would dominate batch norm's running variance, and
            # the model would fail in eval mode.
            self.norms[0] = nn.Identity()
        self.dropout = nn.Dropout(options["dropout"]) if options.get("dropout") else nn.Identity()

    def forward(self, first: Tensor, layer: Callable[[int, Tensor], Tensor]) -> Tensor:
        """Takes the first layer's output, and a function `layer(index, x)` for the others."""
        x = self.norms[0](first)
        for index in range(1, self.count):
            change = self.norms[index](layer(index, self.dropout(x.relu())))
            x = x + change if self.residual else change
        return x


class ElementMLP(nn.Module):
    """An MLP that is applied to each element."""

    def __init__(self, in_channels: int, settings: Settings) -> None:
        super().__init__()
        self.wiring = LayerStack(settings)
        *widths, self.out_channels = [in_channels] + [settings.hidden] * self.wiring.count
        self.layers = nn.ModuleList(nn.Linear(width, settings.hidden) for width in widths)

    def forward(self, x: Tensor) -> Tensor:
        if not self.layers:
            return x
        out = self.wiring(self.layers[0](x.flatten(0, -2)), lambda n, h: self.layers[n](h))
        return out.unflatten(0, x.shape[:-1])
