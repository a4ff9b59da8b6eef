"""The layers that `--backbone` names.

The GNNs equal PyG's, but are faster: they multiply by the adjacency matrix instead of building a
message for each edge.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.utils import scatter, softmax

from pyg_setpool import ISAB, _onnx
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.models.wiring import NO_BACKBONE, check_options
from pyg_setpool.bench.settings import Settings, check_name
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.io.ogb import bond_encoder

Encoder = Callable[[int], nn.Module]  # from a width to a module that embeds edge features in it


class Batch(NamedTuple):
    """B graphs with n nodes, and their adjacency with self-loops, A + I, in CSR form."""

    x: Tensor  # [n, features]
    y: Tensor  # [B]
    graph: Tensor  # [n], each node's graph
    rowptr: Tensor  # [n + 1]
    col: Tensor  # [entries]
    norm: Tensor  # [entries], GCN's weights: 1 / sqrt(degree of row x degree of column)
    edge_attr: Tensor | None  # [edges, *], in the order of `edge_index`
    has_nodes: Tensor | None  # [B], or None if no graph is empty
    columns: Tensor | None = None  # the features in x, if it omits columns that are all 0

    def rows(self) -> Tensor:
        if torch.compiler.is_exporting():
            return _onnx.owners(self.rowptr, torch.arange(self.col.size(0), device=self.col.device))
        return torch.repeat_interleave(self.rowptr.diff(), output_size=len(self.col))

    def edge_index(self) -> Tensor:
        """Returns PyG's `[2, edges]`, without self-loops."""
        edges = torch.stack([self.col, self.rows()])
        return edges[:, edges[0] != edges[1]]


def _product(x: Tensor, batch: Batch, values: Tensor | None) -> Tensor:
    """Multiplies x by the batch's CSR matrix, whose entries are `values`, or else ones.

    `embedding_bag` computes that product, and unlike sparse tensors it runs on every device.
    """
    if _onnx.exporting():  # ONNX would loop over the rows
        messages = x[batch.col] if values is None else x[batch.col] * values[:, None]
        return _onnx.add_rows(torch.zeros_like(x), batch.rows(), messages)
    return F.embedding_bag(
        batch.col, x, batch.rowptr, mode="sum", per_sample_weights=values, include_last_offset=True
    )


class _SymmetricProduct(torch.autograd.Function):
    """`_product` with a constant symmetric matrix, whose backward pass needs no transpose."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, batch: Batch, values: Tensor | None) -> Tensor:
        ctx.matrix = batch, values
        return _product(x.detach(), batch, values)  # detached: skips bookkeeping for autograd

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _product(grad.contiguous(), *ctx.matrix), None, None


def _symmetric_product(x: Tensor, batch: Batch, values: Tensor | None) -> Tensor:
    # Export would keep only the forward pass of the function, which detaches x.
    product = _product if torch.compiler.is_exporting() else _SymmetricProduct.apply
    return product(x, batch, values)


class Layer(nn.Module):
    """A backbone's layer. It is built as `Layer(in_channels, out_channels)`, and called as
    `layer(x, batch)` with a `Batch`."""

    uses_edges = True  # if not, point clouds skip building their kNN graph
    # The name of the weight, if x is used only through one linear layer. Unused columns of
    # one-hot features are then skipped.
    input_weight: str | None = None


class GCNLayer(Layer):
    """`GCNConv` (Kipf and Welling, 2017)."""

    input_weight = "lin.weight"

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = nn.Linear(in_channels, out_channels)
        nn.init.xavier_uniform_(self.lin.weight)
        nn.init.zeros_(self.lin.bias)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        return self.lin(_symmetric_product(x, batch, batch.norm))


class GATLayer(Layer):
    """`GATConv` with one head (Veličković et al., 2018)."""

    input_weight = "weight"

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(out_channels, in_channels)))
        self.attention = nn.Parameter(torch.empty(2, out_channels))  # for sources, for targets
        self.bias = nn.Parameter(torch.zeros(out_channels))
        for vector in self.attention.data.split(1):
            nn.init.xavier_uniform_(vector)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        x = F.linear(x, self.weight)
        source, target = self.attention @ x.T  # [n] each
        row = batch.rows()
        logits = source.index_select(0, batch.col) + target.index_select(0, row)
        logits = F.leaky_relu(self.add_edge_logits(logits, row, batch), 0.2)
        return _product(x, batch, softmax(logits, row, num_nodes=x.size(0))) + self.bias

    def add_edge_logits(self, logits: Tensor, row: Tensor, batch: Batch) -> Tensor:
        return logits


class EdgeGATLayer(GATLayer):
    """`GATConv` with `edge_dim`. A self-loop has the mean of its node's edges."""

    def __init__(self, in_channels: int, out_channels: int, encoder: Encoder) -> None:
        super().__init__(in_channels, out_channels)
        self.bonds = encoder(out_channels)
        self.edge_attention = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, out_channels)))

    def add_edge_logits(self, logits: Tensor, row: Tensor, batch: Batch) -> Tensor:
        edges, is_edge = self.bonds(batch.edge_attr) @ self.edge_attention[0], row != batch.col
        loops = scatter(edges, row[is_edge], dim_size=batch.x.size(0), reduce="mean")
        return logits + loops[row].masked_scatter(is_edge, edges)


class GINLayer(Layer):
    """`GINConv` with epsilon 0 (Xu et al., 2019), and the PSWE paper's hidden width."""

    input_weight: str | None = "mlp.0.weight"

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        hidden = in_channels + out_channels
        self.mlp = nn.Sequential(
            nn.Linear(in_channels, hidden), nn.ReLU(), nn.Linear(hidden, out_channels)
        )

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        return self.mlp(_symmetric_product(x, batch, None))


class EdgeGINLayer(GINLayer):
    """`GINEConv` (Hu et al., 2020): each edge sends relu(source + its encoded features)."""

    input_weight = None

    def __init__(self, in_channels: int, out_channels: int, encoder: Encoder) -> None:
        super().__init__(in_channels, out_channels)
        self.bonds = encoder(in_channels)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        source, target = batch.edge_index()
        messages = (x.index_select(0, source) + self.bonds(batch.edge_attr)).relu()
        return self.mlp(_onnx.add_rows(x.clone(), target, messages))


class MLPLayer(Layer):
    """A linear map of each node."""

    uses_edges = False
    input_weight = "lin.weight"

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = nn.Linear(in_channels, out_channels)

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        return self.lin(x)


class ISABLayer(Layer):
    """ISAB (Lee et al., 2019) over each graph's nodes."""

    uses_edges = False

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        same = in_channels == out_channels
        self.lin = nn.Identity() if same else nn.Linear(in_channels, out_channels)
        self.input_weight = None if same else "lin.weight"
        self.isab = ISAB(out_channels, num_inducing_points=16, heads=math.gcd(4, out_channels))

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        return self.isab(self.lin(x), batch.graph, dim_size=batch.y.size(0))


class CustomLayer(Layer):
    """A user's layer in PyG's style. It gets `edge_index` and `batch` if its `forward` has them."""

    def __init__(self, text: str, in_channels: int, out_channels: int) -> None:
        super().__init__()
        spec = parse(text)
        self.layer = plugins.load(spec.name)(in_channels, out_channels, **spec.options)
        self.arguments = set(inspect.signature(self.layer.forward).parameters)
        self.uses_edges = "edge_index" in self.arguments

    def forward(self, x: Tensor, batch: Batch) -> Tensor:
        inputs = {"edge_index": batch.edge_index(), "batch": batch.graph}
        return self.layer(x, **{name: inputs[name] for name in inputs.keys() & self.arguments})


BACKBONES: dict[str, type[Layer]] = {
    "gcn": GCNLayer,
    "gat": GATLayer,
    "gin": GINLayer,
    "mlp": MLPLayer,
    "isab": ISABLayer,
}
# The layers for --edge-features. Their constructors also take an `Encoder`.
EDGE_BACKBONES: dict[str, Callable[..., Layer]] = {"gin": EdgeGINLayer, "gat": EdgeGATLayer}


def choose_layer(settings: Settings, edge_width: int) -> Callable[[int, int], Layer]:
    """Returns the backbone's layer class, to be called with the input and the output width.

    If `edge_width` is 0, the edge features are ogb's bonds, which `gin` always uses.
    """
    spec = parse(settings.backbone)
    if not spec.is_custom:
        check_name("backbone", spec.name, [*BACKBONES, NO_BACKBONE, "module:Class"])
        check_options(spec, free=layer_options(spec.name))
    if settings.edge_features or (settings.features == "atoms" and spec.name == "gin"):
        if spec.name not in EDGE_BACKBONES:
            remedy = f"Use --backbone {' or '.join(EDGE_BACKBONES)}."
            raise BenchError(f"{spec.name} cannot use --edge-features. {remedy}")
        linear = functools.partial(nn.Linear, edge_width, bias=spec.name == "gin")
        encoder = linear if edge_width else bond_encoder
        return functools.partial(EDGE_BACKBONES[spec.name], encoder=encoder)
    if spec.is_custom:
        return functools.partial(CustomLayer, str(spec))
    options = {key: spec.options[key] for key in spec.options.keys() & layer_options(spec.name)}
    return functools.partial(BACKBONES.get(spec.name, Layer), **options)  # unused for none


def layer_options(name: str) -> list[str]:
    """Returns the arguments of a backbone's constructor that follow the two widths."""
    return list(inspect.signature(BACKBONES[name]).parameters)[2:] if name in BACKBONES else []
